/* The file, as JSON or YAML: settings, hosts, objects of Istio, tests and the mesh. No file that it
 * names is opened. */
#include "mesh_check.h"
#include "source/file/config_file.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[32];
    int fd = memfd_create("config", 0);
    REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct config_file config = {0};
    struct mesh_change change = {0};
    struct error error = {""};
    if (config_file_read(path, &config, &error) && config_file_read_mesh(&config, &change, &error))
        REQUIRE(mesh_replace_local(&change, &error));
    else
        REQUIRE(error.text[0]);
    check_mesh();
    mesh_change_discard(&change);
    REQUIRE(mesh_replace_local(&change, &error));
    config_file_free(&config);
    close(fd);
    return 0;
}
