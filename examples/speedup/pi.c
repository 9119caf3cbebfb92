/* pi STEPS: integrates 4 / (1 + x * x) from 0 to 1, with the steps dealt out to MPI ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* The ranks meet this often, as those of a solver do after each iteration. */
enum { ROUNDS = 20 };

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long steps = argc == 2 ? atol(argv[1]) : 0;
    if (steps < 1) {
        fputs("usage: pi STEPS\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime(), pi = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double mine = 0, all;
        for (long step = steps * round / ROUNDS + rank; step < steps * (round + 1) / ROUNDS; step += ranks) {
            double x = (step + 0.5) / steps;
            mine += 4 / (1 + x * x);
        }
        MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        pi += all / steps;
    }
    if (rank == 0) printf("%d ranks solved in %.6f s\npi is %.8f\n", ranks, MPI_Wtime() - start, pi);
    MPI_Finalize();
}
