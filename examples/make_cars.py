"""Write a simulated table of cars: `python examples/make_cars.py cars.csv`. The cars and makers are invented.

Fuel consumption (litres per 100 km) rises with weight (tonnes), curves upward with top speed (km/h), and is lower
for diesels and hybrids. Heavier cars vary more, and a few values are missing. A spoiler makes no difference, but fast
cars have them, so a straight line in top speed blames it for the curve.
"""

import sys

import numpy as np
import polars as pl

FUELS = {"petrol": 0.0, "diesel": -0.9, "hybrid": -1.9}
MAKERS = {"Alder": 0.0, "Birch": 0.35, "Cedar": -0.3, "Elm": 0.1, "Larch": 0.6}


def simulated_cars(rows: int = 600, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    weight = np.round(rng.lognormal(np.log(1.4), 0.2, rows), 2)
    top_speed = np.round(np.clip(190 + 30 * (weight - 1.4) + rng.normal(0, 27, rows), 130, 280))
    fuel = rng.choice(list(FUELS), rows, p=[0.5, 0.3, 0.2])
    maker = rng.choice(list(MAKERS), rows)
    spoiler = np.where(top_speed + rng.normal(0, 8, rows) > 228, "yes", "no")
    mean = 0.6 + 3.2 * weight + 0.00025 * (top_speed - 115) ** 2
    mean += [FUELS[f] + MAKERS[m] for f, m in zip(fuel, maker, strict=True)]
    consumption = np.round(mean + rng.normal(0, 0.45 * (weight / 1.4) ** 1.5), 1)
    top_speed[rng.random(rows) < 0.02] = np.nan
    weight[rng.random(rows) < 0.015] = np.nan
    columns = {"consumption": consumption, "top_speed": top_speed, "weight": weight, "fuel": fuel}
    columns |= {"maker": maker, "spoiler": spoiler}
    return pl.DataFrame({"car": [f"car-{k + 1:03d}" for k in range(rows)], **columns}).fill_nan(None)


if __name__ == "__main__":
    simulated_cars().write_csv(sys.argv[1])
