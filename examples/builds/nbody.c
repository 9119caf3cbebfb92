/* Moves bodies under gravity by the leapfrog method, and checks that their total energy stays the same. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST 100000
#define SOFTENING 0.01
#define STEP 0.001

static double x[MOST], y[MOST], z[MOST], vx[MOST], vy[MOST], vz[MOST];

static void kick(int n) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        double ax = 0, ay = 0, az = 0;
        for (int j = 0; j < n; j++) {
            double dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
            double square = dx * dx + dy * dy + dz * dz + SOFTENING, pull = 1 / (square * sqrt(square));
            ax += dx * pull, ay += dy * pull, az += dz * pull;
        }
        vx[i] += ax * STEP / n, vy[i] += ay * STEP / n, vz[i] += az * STEP / n;
    }
}

static void drift(int n) {
    for (int i = 0; i < n; i++) x[i] += vx[i] * STEP / 2, y[i] += vy[i] * STEP / 2, z[i] += vz[i] * STEP / 2;
}

static double energy(int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) {
        sum += (vx[i] * vx[i] + vy[i] * vy[i] + vz[i] * vz[i]) / 2;
        for (int j = 0; j < i; j++) {
            double dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
            sum -= 1 / (n * sqrt(dx * dx + dy * dy + dz * dz + SOFTENING));
        }
    }
    return sum;
}

int main(int argc, char **argv) {
    int n = argc == 3 ? atoi(argv[1]) : 0, steps = argc == 3 ? atoi(argv[2]) : 0;
    if (n < 2 || n > MOST || steps < 1) {
        fprintf(stderr, "usage: nbody BODIES STEPS, with 2 to %d bodies\n", MOST);
        return 2;
    }
    for (int i = 0; i < n; i++) x[i] = drand48(), y[i] = drand48(), z[i] = drand48();
    double before = energy(n);
    while (steps--) drift(n), kick(n), drift(n);
    double change = fabs(energy(n) / before - 1);
    printf("energy %s: relative change %.1e\n", change < 1e-5 ? "is conserved" : "has drifted", change);
    return 0;
}
