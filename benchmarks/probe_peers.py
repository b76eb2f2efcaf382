"""Other methods, on the features and labels that `fit` gets: python benchmarks/probe_peers.py SHARED"""

from functools import partial

from peers import PEERS
from probe_sets import EVERYDAY, SPECIALIST, each_split, main


def peer(title, args, name):
    def measure(task, k):
        plain, balanced = task.scores(PEERS[title](task))
        return {f"{title}, {k}": plain, f"{title}, {k}, balanced": balanced}

    return each_split(args, name, measure)


if __name__ == "__main__":
    main("probe_peers", __doc__, {title: partial(peer, title) for title in PEERS}, EVERYDAY + SPECIALIST)
