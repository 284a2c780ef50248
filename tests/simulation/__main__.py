"""Print the whole trace of one history. Run it in tests/."""

import sys

from simulation.history import History

history = History(int(sys.argv[1]))
failure = history.run()
print(history.clock.story(), failure or "Every promise held.", sep="\n")
