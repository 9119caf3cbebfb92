/* Counts the primes below a number by trial division, and says how much work that took. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static long divisions;

static int is_prime(long number) {
    long limit = sqrt(number);
    for (long divisor = 2; divisor <= limit && divisor < number; divisor++) {
        divisions++;
        if (number % divisor == 0) return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    long below = argc > 1 ? atol(argv[1]) : 1000000;
    long primes = 0;
    for (long number = 2; number < below; number++) primes += is_prime(number);
    printf("%ld primes, %ld divisions\n", primes, divisions);
    return 0;
}
