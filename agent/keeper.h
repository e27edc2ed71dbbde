/* The host's side of a gVisor sandbox; see wire/keeper.h. */
#pragma once

/* Takes the arguments after KEEPER_OPTION, and gives an enum keeper_status. */
int keeper_main(int argc, char **argv);
