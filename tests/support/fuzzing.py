"""Seeded mutation of bytes and JSON, and a child process with limits to try the results in."""

import copy
import itertools
import multiprocessing
import os
import random
import resource
import signal
import time
import traceback
import warnings
from pathlib import Path

import pytest

import gramfit
from gramfit._limits import TooLargeError

SECONDS = float(os.environ.get("FUZZ_SECONDS", "30"))
FIRST_SEED = int(os.environ.get("FUZZ_SEED", "0"))
CASE_SECONDS, CASE_BYTES = 5, 2**30
NUMBERS = [0, 1, -1, 2, 3, 255, 10**5, 2**31 - 1, 2**31, 10**12, 2**63 - 1, -(2**63)]
VALUES = [*NUMBERS, 10**400, 0.5, 1e308, float("nan"), float("inf"), None, True, False]
VALUES += ["", "x", "\0", "\ud800", [], [[]], [0], ["x"], {}, {"x": 0}]


def mutate_bytes(rng, data, tokens):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        start, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        piece = data[other : other + rng.choice([1, 4, 30])]
        new = rng.choice([b"", rng.randbytes(1), piece, piece * 200, *rng.choices(tokens, k=4)])
        data[start : start + rng.choice([0, 0, 1, 1, 1, 3, 20, len(data)])] = new
    return bytes(data)


def _places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])


def mutate_json(rng, tree, values=VALUES):
    """In place: remove a part, or put an odd value or another part there."""
    places = list(_places(tree))
    (owner, key), (other, other_key) = rng.choices(places, k=2)
    if rng.random() < 0.15:
        del owner[key]
    else:
        owner[key] = copy.deepcopy(rng.choice([other[other_key], *rng.choices(values, k=2)]))


def is_clear(error):
    """Whether a `raise` of ours made it, as opposed to a library or a slip in our code."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(gramfit.__file__).parent in Path(last.filename).parents
    meant = ours and last.line.startswith("raise") and isinstance(error, ValueError | TypeError)
    # A name may be any Python text. Arrow refuses a lone surrogate, and says so.
    return meant or isinstance(error, TooLargeError | UnicodeEncodeError)


def _try_cases(make, use, seed, report):
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + CASE_BYTES,) * 2)
    warnings.simplefilter("ignore")
    faults, accepted = {}, 0
    for seed.value in itertools.count(FIRST_SEED):
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)  # Its signal ends the process.
        case = make(random.Random(seed.value))
        try:
            with gramfit.config_context(n_threads=1):
                use(case)
            accepted += 1
        except Exception as error:
            if not is_clear(error):
                place = traceback.extract_tb(error.__traceback__)[-1][:2]
                faults.setdefault(place, (seed.value, traceback.format_exc(-4)))
        if time.process_time() > SECONDS:
            return report.send((list(faults.values()), accepted))


def fuzz(make, use):
    """Try `use(make(rng))` for one seed after another. Fails with each input that shows a fault."""
    context = multiprocessing.get_context("fork")
    seed, (answer, report) = context.RawValue("q", FIRST_SEED), context.Pipe(duplex=False)
    child = context.Process(target=_try_cases, args=(make, use, seed, report))
    child.start()
    report.close()
    try:
        if not answer.poll(20 * (SECONDS + CASE_SECONDS)):
            child.kill()  # It waits for something, and so uses no CPU time.
        faults, accepted = answer.recv()
    except EOFError:
        child.join()
        cause = signal.strsignal(-child.exitcode) if child.exitcode < 0 else child.exitcode
        faults, accepted = [(seed.value, f"The process ended: {cause}")], 0
    finally:
        child.kill()
        child.join()
    print(f"{seed.value - FIRST_SEED + 1} inputs, {accepted} of them accepted")
    shown = [f"FUZZ_SEED={own}: {make(random.Random(own))!r}\n{why}" for own, why in faults]
    if shown:
        pytest.fail("\n\n".join(shown), pytrace=False)
    assert accepted or not SECONDS, "every input was refused, so little was tried"
