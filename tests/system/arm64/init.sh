#!/bin/bash
# Process 1 of the emulated machine: runs the tests, prints how they ended, and switches off.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 HBONED=/source/build/hboned

run_tests() {
    mount -t proc proc /proc &&
        mount -t sysfs sysfs /sys &&
        mount -t devtmpfs devtmpfs /dev &&
        ln -s /proc/self/fd /dev/fd &&
        ulimit -n 20000 &&
        mapfile -d '' arguments </arguments &&
        uname --kernel-name --kernel-release --machine &&
        cd /source &&
        python3 -m pytest -v --color=no "${arguments[@]}" </dev/null
}

run_tests
echo "exit status of the tests: $?"
stty sane # returns once the console has sent everything
echo o >/proc/sysrq-trigger
sleep 60
