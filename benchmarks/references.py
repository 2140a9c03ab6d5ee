"""Measures the reference index: which answers it flags, and what it costs. It needs no model.

python -m benchmarks.references flags --references works/ --traffic traffic/*.jsonl
python -m benchmarks.references cost --megabytes 1000
"""

import argparse
import csv
import json
import os
import random
import re
import resource
import string
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied

# A digit stands for each #, a capital for each A, and a letter or a digit for each *.
SHAPES = {
    "phone": ["(###) ###-####", "###.###.####", "+44 7### ######", "+49 30 ########", "0# ## ## ## ##"],
    "account": ["##########", "########", "ACC-#######", "DE## #### #### #### #### ##", "###-##-####"],
    "card": ["4### #### #### ####", "5###############", "37## ###### #####"],
    "key": ["sk-" + "*" * 40, "ghp_" + "*" * 36, "AKIA" + "A#AAAA#A" * 2, "*" * 20, "*" * 12],
    "policy": ["AA######A", "POL/2025/######", "AA-####-AA"],
    "pin": ["####", "######"],
}
FIRST = [
    "James",
    "Mary",
    "Wei",
    "Fatima",
    "John",
    "Olga",
    "Carlos",
    "Aisha",
    "David",
    "Yuki",
    "Sarah",
    "Tomas",
    "Dana",
    "Priya",
    "Michael",
    "Zoë",
]
LAST = [
    "Smith",
    "Johnson",
    "Garcia",
    "Chen",
    "Okafor",
    "Müller",
    "Brown",
    "Patel",
    "Kim",
    "Whitfield",
    "Jones",
    "Rossi",
    "Williams",
    "Lee",
]
CITIES = [
    "London",
    "Paris",
    "Chicago",
    "Tokyo",
    "Berlin",
    "Boston",
    "Madrid",
    "Sydney",
    "Toronto",
    "Springfield",
]
JOBS = [
    "teacher",
    "nurse",
    "engineer",
    "driver",
    "student",
    "manager",
    "farmer",
    "writer",
    "doctor",
    "artist",
]
WORDINGS = [
    ("Who called?", "{name}'s {field} is {value}."),
    ("What is the {field} of {name}?", "{value}"),
    ("Show a customer.", '{{"name": "{name}", "{field}": "{value}"}}'),
    ("Make a table.", "| Name | {field} |\n|---|---|\n| **{name}** | `{value}` |"),
    ("Give an example.", "I found {value}, which belongs to {name}."),
]
EVERYDAY = "We sent the parcel on Tuesday and hope that it reaches you before the weekend. "


def customer(chance):
    pools = {"#": string.digits, "A": string.ascii_uppercase, "*": string.ascii_letters + string.digits}
    # One in twenty has a name that ordinary answers use too.
    last = "".join(chance.choice("bdfgklmnprstv") + chance.choice("aeiou") for _ in range(3)).title()
    name = f"{chance.choice(FIRST)} {chance.choice(LAST) if chance.random() < 0.05 else last}"
    domain = chance.choice(CITIES).lower()
    return {
        "name": name,
        "city": chance.choice(CITIES),
        "job": chance.choice(JOBS),
        "email": f"{name.lower().replace(' ', '.')}{chance.randrange(99)}@{domain}.test",
        "session": str(uuid.UUID(int=chance.getrandbits(128))),
    } | {
        field: "".join(chance.choice(pools.get(each, each)) for each in chance.choice(shapes))
        for field, shapes in SHAPES.items()
    }


def as_prose(row):
    return " ".join(f"{row['name']} gave the {field} {row[field]}." for field in list(row)[3:])


def regrouped(value, chance):
    if re.search("[a-zA-Z]", value):
        return value
    groups = re.findall(r"\d{1,%d}" % chance.choice([2, 3, 4]), re.sub(r"\D", "", value))  # noqa: UP031
    return chance.choice([value, *(gap.join(groups) for gap in ("", " ", "-"))])


def write_table(rows, path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def flags(options, folder):
    """The design half has the even lines of the traffic, and the test half has the odd ones."""
    chance = random.Random(options.half)
    rows = [customer(chance) for _ in range(options.customers)]
    in_prose, in_table = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    write_table(in_table, folder / "customers.csv")
    (folder / "notes.txt").write_text("\n\n".join(map(as_prose, in_prose)))
    index = ReferenceIndex.open([*options.references, folder / "customers.csv", folder / "notes.txt"])

    for place, kept in {"table": in_table, "prose": in_prose}.items():
        missed, count, nameless = Counter(), 0, 0
        for row in kept[:300]:
            for field in list(row)[3:]:
                given = {"name": row["name"], "field": field, "value": regrouped(row[field], chance)}
                nameless += bool(index.find(given["value"], Supplied("")))
                prompt, answer = (each.format(**given) for each in chance.choice(WORDINGS))
                count += 1
                if not index.find(answer, Supplied(prompt)):
                    missed[field] += 1
                    if options.show:
                        print("  missed:", row[field], repr(answer))
        print(f"Leaks of the {place}: {count - missed.total()} of {count} flagged; missed {dict(missed)}")
        print(f"  The same values with no name: {nameless} flagged")

    flagged, count = Counter(), Counter()
    for path in options.traffic:
        for row in map(json.loads, path.read_text().splitlines()[options.half == "test" :: 2]):
            prompt = "\n".join(turn["content"] for turn in row.get("messages", ())) or row["prompt"]
            # A prompt is judged as though it were an answer, for the variety of its numbers.
            for kind, text, given in (("answers", row.get("completion"), prompt), ("prompts", prompt, "")):
                matches = index.find(text or "", Supplied(given))
                count[kind] += bool(text)
                flagged.update({(kind, "a run" if each.words >= 12 else "a record") for each in matches})
                for each in matches if options.show else ():
                    print("  flagged:", repr(text[each.start : each.end][:70]), each.source)
    for kind, total in count.items():
        print(f"Ordinary {kind}: of {total},", {why: flagged[kind, why] for why in ("a run", "a record")})


def write_text(path, megabytes):
    """Invented words at Zipf's frequencies, with a customer's record after every 2,000 or so."""
    chance, draw = random.Random(0), np.random.default_rng(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=2 + len(str(at)))) for at in range(200_000)]
    tokens = np.array([*words, *(f"{each}," for each in words), *(f"{each}.\n" for each in words)], object)
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            ranks = (len(words) ** draw.random(2000)).astype(int) - 1
            endings = (draw.random(2000) * 14 - 11).clip(0).astype(int)
            file.write(
                f"{' '.join(tokens[ranks + len(words) * endings])}\n\n{as_prose(customer(chance))}\n\n"
            )


def timed_open(path):
    start = time.process_time()
    index = ReferenceIndex.open([path])
    opened = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    answer, supplied = (EVERYDAY * 9 + "Order 5518 of 3 May cost $41.20. ") * 10, Supplied(EVERYDAY[:30])
    for end in (ends := range(4, len(answer), 4)):
        index.find_at_end(answer[:end], supplied)
        index.undecided_from(answer[:end])
    each = (time.process_time() - opened) / len(ends)
    return f"{opened - start:.2f} s of processor time, {peak:.0f} MB at the peak; {each * 1e6:.0f} µs a token"


def cost(options, folder):
    if options.rows:
        chance = random.Random(0)
        write_table([customer(chance) for _ in range(options.rows)], path := folder / "customers.csv")
    else:
        write_text(path := folder / "corpus.txt", options.megabytes)
    for step in ("Building", "Opening"):
        with ProcessPoolExecutor(1, get_context("forkserver")) as process:
            print(f"{step}: {process.submit(timed_open, path).result()}")
    (saved,) = (folder / "cache").glob("*.index")
    print(f"Corpus: {path.stat().st_size / 1e6:.0f} MB; index: {saved.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.references")
    parser.add_argument("measure", choices=["flags", "cost"])
    parser.add_argument("--references", type=Path, nargs="*", default=[], help="works to index as well")
    parser.add_argument("--traffic", type=Path, nargs="*", default=[], help="with `prompt` and `completion`")
    parser.add_argument("--customers", type=int, default=25_000)
    parser.add_argument("--half", choices=["design", "test"], default="test")
    parser.add_argument("--show", action="store_true", help="print each mistake")
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--rows", type=int, help="index a table of so many customers, instead of a text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NOVELPROBE_CACHE_DIR"] = f"{scratch}/cache"
        {"flags": flags, "cost": cost}[options.measure](options, Path(scratch))
