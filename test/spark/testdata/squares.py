"""Sums the squares below 1,000 on the executors.

Each task leaves a file in the folder given as the first argument and then waits there for a file named "go",
so that the test, and not the speed of the machine, decides how long the job runs.
"""
import os
import sys
import time

from pyspark import SparkContext

folder, tasks = sys.argv[1], int(sys.argv[2])


def squares(index, numbers):
    open(os.path.join(folder, f"task-{index}"), "w").close()
    while not os.path.exists(os.path.join(folder, "go")):
        time.sleep(0.1)
    yield sum(n * n for n in numbers)


with SparkContext() as context:
    print("The sum is", context.parallelize(range(1000), tasks).mapPartitionsWithIndex(squares).sum())
