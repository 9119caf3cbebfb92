"""Prints a trace of training jobs. Most are small and short, and a few take most of the GPU time."""

import argparse
import random

SIZES = {1: 50, 2: 20, 4: 20, 8: 10}  # GPUs, and the percentage of jobs that ask for so many
MODELS = ["resnet50", "vgg16", "inception3"]  # they give the traffic in network.csv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--gap", type=float, default=100, help="the mean of the seconds between arrivals")
options = parser.parse_args()

chance, now = random.Random(options.seed), 0.0
print("job_id,num_gpu,submit_time,duration,model_name,iterations")
for job in range(options.jobs):
    (gpus,) = chance.choices(list(SIZES), list(SIZES.values()))
    duration = 30 + min(round(chance.lognormvariate(5.7, 1.2)), 7200)
    print(job, gpus, round(now), duration, chance.choice(MODELS), 2 * duration, sep=",")
    now += chance.expovariate(1 / options.gap)
