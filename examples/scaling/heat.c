/* heat SIZE STEPS: diffusion on a SIZE by SIZE torus, with the rows dealt out to MPI ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static double total(const double *cells, long count) {
    double mine = 0, all;
    for (long i = 0; i < count; i++) mine += cells[i];
    MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return all;
}

static void shift(double *from, int to_rank, double *into, int from_rank, int size) {
    MPI_Sendrecv(from, size, MPI_DOUBLE, to_rank, 0, into, size, MPI_DOUBLE, from_rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long size = argc == 3 ? atol(argv[1]) : 0, steps = argc == 3 ? atol(argv[2]) : 0;
    if (size < ranks) {
        fputs("usage: heat SIZE STEPS, with at least a row for each rank\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    long first = size * rank / ranks, rows = size * (rank + 1) / ranks - first;
    int above = (rank + ranks - 1) % ranks, below = (rank + 1) % ranks;

    /* Rows 0 and rows + 1 hold copies of the neighbours' edges. */
    double *now = calloc((rows + 2) * size, sizeof *now), *next = calloc((rows + 2) * size, sizeof *next);
    if (!now || !next) {
        perror("heat");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (long i = 0; i < rows * size; i++) now[size + i] = (first * size + i) % 97;
    double before = total(now + size, rows * size), start = MPI_Wtime();

    while (steps-- > 0) {
        shift(now + size, above, now + (rows + 1) * size, below, size);
        shift(now + rows * size, below, now, above, size);
        for (long row = size; row <= rows * size; row += size)
            for (long x = 0; x < size; x++) {
                double sides = now[row + (x ? x : size) - 1] + now[row + (x + 1 < size ? x + 1 : 0)];
                next[row + x] = (now[row + x] + sides + now[row - size + x] + now[row + size + x]) / 5;
            }
        double *old = now;
        now = next;
        next = old;
    }

    double drift = total(now + size, rows * size) / before - 1, seconds = MPI_Wtime() - start;
    if (rank == 0) {
        printf("%d ranks solved in %.6f s\n", ranks, seconds);
        printf("heat is %s: drift %.1e\n", drift * drift < 1e-18 ? "conserved" : "lost", drift);
    }
    MPI_Finalize();
}
