#include <cstdio>

#include "scenarios.hpp"

int main(int argc, char **argv) {
    if (argc >= 2 && run(argv[1], argc > 2 ? argv[2] : "")) return 0;
    fprintf(stderr, "usage: %s CODE_OBJECT [SCENARIO]\n", argv[0]);
    return 2;
}
