/* Two kernels that answer to the CPU's frequency differently. Ranks divide a fixed amount of work, and exchange nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRIPS_PER_STEP = 20000000, SIDE = 4096 };

/* This rank's part of the integral of 4 / (1 + x^2) from 0 to 1. */
static double pi(int steps, int rank, int ranks) {
    long strips = (long)steps * STRIPS_PER_STEP;
    double sum = 0, width = 1.0 / strips;
    for (long i = rank; i < strips; i += ranks) {
        double x = (i + 0.5) * width;
        sum += 4 / (1 + x * x);
    }
    return sum * width;
}

/* The heat that has entered a tile from its hot edge. */
static double stencil(int steps, long side) {
    double *old = calloc(side * side, sizeof *old), *new = calloc(side * side, sizeof *new), heat = 0;
    if (!old || !new) {
        perror("stencil");
        exit(1);
    }
    for (long x = 0; x < side; x++) old[x] = new[x] = 1;
    while (steps--) {
        for (long y = 1; y < side - 1; y++)
            for (long i = y * side + 1; i < (y + 1) * side - 1; i++)
                new[i] = (old[i - 1] + old[i + 1] + old[i - side] + old[i + side]) / 4;
        double *spare = old;
        old = new;
        new = spare;
    }
    for (long i = side; i < side * side; i++) heat += old[i];
    return heat;
}

static int from_environment(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int main(int argc, char **argv) {
    int steps = argc == 3 ? atoi(argv[2]) : 0, across = 1;
    int rank = from_environment("RANK", 0), ranks = from_environment("WORLD_SIZE", 1);
    while (across * across < ranks) across++;
    if (steps > 0 && !strcmp(argv[1], "pi"))
        printf("rank %d of %d: %.12f\n", rank, ranks, pi(steps, rank, ranks));
    else if (steps > 0 && !strcmp(argv[1], "stencil") && across * across == ranks)
        printf("rank %d of %d: %.12f\n", rank, ranks, stencil(steps, SIDE / across));
    else {
        fprintf(stderr, "usage: kernels pi|stencil STEPS; stencil needs a square number of ranks\n");
        return 2;
    }
    return 0;
}
