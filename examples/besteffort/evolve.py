"""evolve.py PARAMETERS STATE: a Wright-Fisher population of bit strings, in which each 1 is an advantage."""

import json
import math
import os
import random
import sys
from pathlib import Path

GENES = 200


def mutate(genome, rate, chance):
    gene = -1
    while (gene := gene + 1 + int(math.log(1 - chance.random()) / math.log(1 - rate))) < GENES:
        genome ^= 1 << gene
    return genome


def save(path, state):
    """Replace the file in one step, so that a kill leaves the old state or the new."""
    with open(f"{path}.new", "w") as file:
        json.dump(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def main(parameters, state):
    given = dict(line.split() for line in parameters.read_text().splitlines() if line.strip())
    rate, advantage = float(given["MUTATION_RATE"]), 1 + float(given["SELECTION"])
    generation, genomes = 0, [0] * int(given["POPULATION"])
    if state.exists():
        generation, genomes = json.loads(state.read_text())
    print(f"starting at generation {generation}", flush=True)
    while generation < int(given["GENERATIONS"]):
        # A seed for each generation makes the outcome the same however often the run is interrupted.
        chance = random.Random(f"{given['SEED']} {generation}")
        parents = chance.choices(genomes, [advantage ** bin(genome).count("1") for genome in genomes], k=len(genomes))
        genomes = [mutate(parent, rate, chance) for parent in parents]
        generation += 1
        if generation % int(given["SAVE_EVERY"]) == 0:
            save(state, [generation, genomes])
    ones = sum(bin(genome).count("1") for genome in genomes)
    print(f"generation {generation}: fitness {ones / GENES / len(genomes):.5f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
