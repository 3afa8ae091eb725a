/* One program is the daemon's keeper, its carrier, and the tools. */
#include "carrier/carrier_main.h"
#include "cli/cli.h"
#include "keeper/keeper.h"
#include "process/launcher.h"

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], CARRIER_ARGUMENT) == 0)
        return carrier_main();
    return cli_main(argc, argv, keeper_serve);
}
