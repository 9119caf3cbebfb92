/* Counts the primes below a limit, with the sieve of Eratosthenes. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    long limit = argc > 1 ? atol(argv[1]) : 0, found = 0;
    char *crossed = limit > 0 ? calloc(limit, 1) : NULL;
    if (!crossed) {
        fprintf(stderr, "usage: primes LIMIT\n");
        return 2;
    }
    for (long n = 2; n < limit; n++) {
        if (crossed[n]) continue;
        found++;
        for (long multiple = n * n; multiple < limit; multiple += n) crossed[multiple] = 1;
    }
    printf("found %ld primes below %ld\n", found, limit);
    return 0;
}
