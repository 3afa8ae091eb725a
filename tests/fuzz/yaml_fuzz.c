/* ztunnel's local YAML, into the mesh. */
#include "mesh_check.h"
#include "settings/settings.h"
#include "source/file/local_yaml.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    struct error error = {""};
    settings.local_xds = text;
    REQUIRE(local_yaml_load(&error) || error.text[0]);
    check_mesh();
    REQUIRE(mesh_replace_local(&(struct mesh_change){0}, &error));
    free(text);
    return 0;
}
