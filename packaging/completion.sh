# shellcheck shell=bash
# Completion for hboned, on top of the bash-completion package.

_hboned() {
    # shellcheck disable=SC2034 # _init_completion sets all four
    local cur prev words cword offers
    _init_completion || return

    case $prev in
    --config | check) _filedir '@(json|yaml|yml)'; return ;;
    --netns | --logs | --workloads) _filedir; return ;;
    --format) mapfile -t COMPREPLY < <(compgen -W 'text dot mermaid' -- "$cur"); return ;;
    --virtual-interface) _available_interfaces; return ;;
    esac

    case $cword:${words[1]} in
    1:*) offers='capture check doctor explain graph join policy proxy status watch --config --replace --help --version' ;;
    2:proxy) offers=ztunnel ;;
    *:status) offers='--pod --limit --json --pid' ;;
    *:join)
        [[ $cur == -* ]] || { _filedir -d; return; }
        offers='--address --name --istiod --output'
        ;;
    *:check) offers=--host ;;
    *:watch) offers='--from --to --pod --namespace --port --denied --dry-run --plaintext --json --for --count --pid' ;;
    2:policy) offers='suggest test' ;;
    *:graph | *:policy)
        [[ $cur == -* ]] || { _filedir; return; }
        case ${words[1]}:${words[2]} in
        graph:*) offers='--format --namespace --plaintext' ;;
        *:test) offers='--logs --enforce --label' ;;
        *) offers='--workloads --label --namespace --dry-run --no-default-deny' ;;
        esac
        ;;
    *:doctor) offers='--config --json --pid' ;;
    *:explain) offers='--from --to --config --json --pid' ;;
    *:capture)
        offers='--config --netns --host --dns --no-dns --no-inbound --no-probes --virtual-interface'
        ((cword > 2)) || offers+=' guard install print remove'
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$cur")
}
complete -F _hboned hboned
