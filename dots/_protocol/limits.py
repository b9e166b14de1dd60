"""Every limit and time-out that more than one process must agree on.

docs/reliability.md explains them to users; change both together.
"""

KIB, MIB, GIB = 2**10, 2**20, 2**30

MESSAGE_BYTES = 64 * MIB  # A larger one is dropped.
PART_BYTES = 128 * KIB  # Frames go in parts. A link must carry one well within SILENCE_S.
CARRIED_BYTES = 128 * KIB  # A message carries a value up to this. A larger one is a blob.
PIECE_BYTES = MIB  # Blobs cross the network in pieces of this size.
PEER_BYTES = 4 * MIB  # From this size they go from worker to worker.
BLOB_BYTES = 64 * GIB
BLOBS_PER_VALUE = 100_000
HASHED_FILE_BYTES = GIB  # A larger file counts by its inode, size and times...
HASHED_BYTES_PER_S = 50 * MIB  # ...unless the thread has run long enough to pay for its hash.
FACTS_BYTES = 24 * MIB  # Of one footprint.
KEPT_ARGUMENT_BYTES = 4 * KIB  # The history has a call's arguments up to this size.
NESTING_DEPTH = 10_000  # Each blocked parent holds an OS thread.
BLOCKED_PARENTS = 64  # A slot with so many takes only threads that are deeper than they are.
OUTPUT_BYTES = 4 * MIB  # That a program has yet to show, beyond which its threads' prints wait.
NATIVE_OUTPUT_BYTES = 256 * MIB  # Unsent, of one slot's native code. Older output is dropped.
BACKLOG_BYTES = 128 * MIB  # Unfinished forks of one parent, beyond which forking waits.
CRASHES = 3
CONCURRENCY = 100  # Of a light function that sets none.
LIGHT_SLOTS = 32  # Of one job on one worker, for each depth of nesting.
HISTORY_GB = 50.0
BROADCAST_BYTES_PER_S = 8 * MIB  # For each job; the rest is dropped.
RECENT_BROADCASTS = 64  # What a new listener hears from before.
GANG_MEMBERS = 65_536
EXCHANGE_BYTES = 16 * MIB  # The values of all members together.
LOG_BYTES = 16 * MIB  # Of a submitted job.
MEMO_BYTES = 64 * MIB  # The results of inline forks that a slot remembers.
HASHES = 2**17  # The recorded calls of one function that a slot knows of.
CHUNK_CALLS = 2048
FIRST_CHUNK_CALLS = 1  # For a function of which nothing is known yet.

QUICK_S = 0.0005  # What a thread of the cluster costs. A function that takes less may run inline.
PROOF_S = 0.002  # How much time its calls must have had to spare before it does.
CHUNK_S = 0.008  # The work that a chunk is meant to hold.
AHEAD_TRIPS = 10  # A call that takes fewer round trips to its slot is sent ahead.
SPLIT_S = 0.05  # No call of a chunk starts after this, and those that have ended are reported.
WORTH_S = 0.0001  # A call that takes less is computed sooner than it is looked up.
SILENCE_S = 10.0  # A host that answers no heartbeat is lost within this.
CANCEL_S = 1.0  # A cancelled thread that runs on for this long loses its slot.
CLOSE_S = 0.8  # How long a light slot has to close its clients.
RETRY_DELAY_S = 300.0  # The wait before a retry doubles only up to this.
GRACE_S = 20.0  # How long the threads of a lost owner run on.
# How long the blobs of a lost program are kept, unless it is known to be dead.
AWAY_S = 3 * 86_400.0
