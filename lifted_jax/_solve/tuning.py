"""The constants that decide which solver runs and for how long. None of them can make a bound false.

Costs are counted in *entries*: an entry is the work of one table entry in bucket elimination, whose time is measured
during the run (`_runtime/pace.py`).
"""

# The planner: which exact engine is tried first, and how long it may take.

EXACT_SHARE = 0.5  # Of the time left, so that bounds still have time if an exact engine disappoints.
CONTRACTION_SHARE = 0.6  # Contraction gets more, since it is the last hope of an exact answer.
CONTRACTED_WORLDS_SHARE = 1 / 3  # For samples, each slice is run for its weight and again for its worlds.
QUICK_SECONDS = 0.7  # Elimination that takes no longer is over before a search for a contraction could pay.
ORDERED_ENTRIES = 1_000_000  # A loopy ground model with more is seldom narrow, and is slow to order.
LOADING_SECONDS = 1.5  # Importing JAX and compiling take at least this, so quicker NumPy work goes first.
FEW_GROUNDINGS = 5000  # These are listed sooner than a lifted plan is compiled.
MANY_VARIABLES = 10_000  # Messages bound a pairwise model this large before it could be ordered.
NARROW_BAND = 24  # With no more bandwidth, a large model may well fit elimination, so it is ordered at once.
DENSE_WIDTH = 48  # No table on this many variables fits, so no exact engine will keep the bounds waiting.
LARGE_FOREST = 5000  # With more variables, finding a forest's equal subtrees pays for loading JAX.
TERMS_PER_ENTRY = 6  # This many terms of a convolution, with its gradient, take as long as an entry.

# Decision diagrams, whose size is known only once they are compiled. That work is counted in arcs.

ENTRIES_PER_ARC = 3  # An arc takes as long to compile as this many entries take to eliminate.
SMALL_DIAGRAM_ARCS = 400_000  # Under a tenth of a second, which may go before a search for a lifted plan.
QUICK_DIAGRAM_ARCS = 1_500_000  # Some tenths of a second, which may go before elimination is tried.
DIAGRAM_RISK = 0.25  # Of elimination's time, which is the most that such a try may add to it.
DIAGRAM_ARCS = 60_000_000  # Some ten seconds, once every other engine has refused.
DIAGRAM_SHARE = 0.1  # Of the time left. Most models that are past reach are refused in a small part of it.
DIAGRAM_SLACK = 4  # Times a limit on a plan's entries, since dead ends are compiled before they are dropped.
DIAGRAM_PATIENCE = 3.0  # For a function, other orders are given this many times the work of the first to end.

# Structures, layers and learning, whose functions are compiled once and evaluated many times.

LIFTED_BUDGETS = 10  # An exact plan may pass a structure's budget by this factor, as it needs no optimiser.
LAYER_SWEEPS = 30  # Of belief propagation, by default. Elimination that reads no more entries is preferred.
LAYER_ENTRIES = 1_000_000  # Eliminating these for one example is cheap beside a step of a neural network.
LAYER_TRIFLE = 5_000  # Entries, under which a step is all overhead, so that no diagram is sought.
LAYER_ARCS = 7_000_000  # The work of seeking a diagram, which is a second or so at worst if none fits.
LAYER_EXACT_ARCS = 40_000_000  # If the method is `Exact`.
LAYER_PATIENCE = 3.0  # Other orders get this many times the first diagram's work, since every step gains.
ARC_ENTRIES = 2  # An arc of a diagram is a gather and a scatter, and takes as long as this many entries.
LAYER_STEPS = 100  # A program with more steps takes some seconds to compile.
LAYER_EXACT_ENTRIES = 100_000_000  # If the method is `Exact`. Their gradients take gigabytes.
# A layer tries these ground entries before a lifted plan, which each label changes.
SMALL_POPULATION = 100_000
GROUNDED_POPULATION = 4_000_000  # A layer never grounds more entries than these.
CONTRACTED_POPULATION = 1_000_000  # Past these, sweeps take seconds and products milliseconds.
LAYER_KEPT_ENTRIES = 20_000_000  # Steps times atoms. Past these, a gradient works each step out again.
# Nats for a broken hard rule, at mean field's first step and its last. A high start would freeze the first guess.
LAYER_PENALTIES = 0.01, 6.0
LAYER_FORGETTING = 0.3  # Of the stiffness at each step, so that a stiff start does not slow all the rest.
LAYER_LEAST_CHANCE = 1e-3  # The norm below which probabilities are too small for their moves to matter.
SEARCH_ENTRIES = 2_000_000_000  # That a layer's search for one world may read, which takes some seconds.
SEARCH_GROUNDINGS = 2_000_000  # Past these, grounding a model only to search it takes too long.
SEARCH_STEPS = 20_000  # An example with no world spends them all, and holds up its batch.
SEARCH_PATIENCE = 50  # Steps that a first descent may take back before it restarts.
SEARCH_GROWTH = 1.5  # Of that patience, in each round of the guides that finds no world.
SEARCH_DESCENTS = 12  # Of which the best world is kept. More gain little.
SEARCH_POLISHING = 200_000_000  # Entries that those descents may read.
SEARCH_SUREST = 12.0  # Nats. A guide that is surer counts as this, so that fewer states left break the tie.
SEARCH_JITTER = 0.2  # Of a variable's doubt, so that restarts differ in their order.
SEARCH_NOISE = 0.3  # The scale of the Gumbel noise on a guide that has been used before.
SEARCH_LOYALTY = 5.0  # Nats for each state of the engine's world, in the descent that mends it.
SUPPORT_PENALTY = (
    2.0  # Nats for a zero, while mean field ranks the states. More would freeze its first guess.
)
BREAKOUT_SHARE = (
    0.4  # Of the variables in conflict, that move in a round. If all did, they would undo each other.
)
BREAKOUT_ROUNDS = 1000  # An impossible label spends them all.
LAYER_SETTLED = 1e-3  # The most that a step may still move a message or a probability.
LAYER_STILL = 0.3  # Of the root of the rounding. Below that drift, the messages add nothing to a gradient.
LAYER_TRUSTED = 1e-2  # The mean drift up to which Bethe's value serves. Its error is of second order in it.
LAYER_ROUNDINGS = 8  # Of ln Z's last place, by which Bethe's log probability may pass 0 and still serve.
LAYER_GUIDED_SWEEPS = 2  # Under the labels. They take damped messages nine tenths of the way there.
LAYER_DEPTH = 0.4  # The power of the rounding that the bound's lowest message is: 600 nats in float32.
LAYER_LEAST_CLIQUE = 4  # Literals that exclude one another. Messages on the pairs do better on fewer.
LAYER_SCALINGS = 3  # Of the quotas in a sweep. Sudoku's rows, columns and boxes then each take a whole step.
LAYER_SCALING_RATE = 1.5  # Shared among a literal's quotas. Scaling would oscillate at 2.
LAYER_LONGEST_SCALING = 20.0  # Nats in a step, since a quota with no possible literal asks for any number.
LEARNING_ENTRIES = 2_000_000  # In all the databases. A thousand evaluations then take about a minute.
LEARNING_VARIABLES = 30_000  # A database with more unknown atoms is too slow to order.

# Compressed contraction.

FAR_FROM_EXACT = 1e12  # Entries along an order, which no search for a contraction brings within a minute.
COMPRESSED_NEIGHBOURS = 60  # Of a variable on average, counted once for each factor. A flat graph has fewer.
COMPRESSED_WIDTH = 8  # Times the root of the variables, in a level. A folded lattice with diagonals has 4.
COMPRESSED_CARRIED = (
    300  # Joint states that a pass carries on average. A torus needs tens, and a cube thousands.
)
COMPRESSED_DETOUR = 4  # Times the cost of the best sweep, for one that crosses it and so checks it.
COMPRESSED_BOND = 4  # In the first round. A smaller one is no quicker, as the time is then Python's.
COMPRESSED_NATS = 1e-3  # The measured error at which it stops. The true one is then far smaller.
COMPRESSED_SHARE = 0.5  # Of the time left, so that the bounds have the rest.
COMPRESSED_ENTRIES = 50_000_000  # In the boundaries that are kept for the second sweep, which is 400 MB.

# Nearly equal tables.

AVERAGED_COORDINATES = 4000  # Variables times states but one. A dense matrix over them takes 128 MB.
AVERAGED_CLASSES = 16  # At most. A model is dense if it has the edges of so many equal cliques.
LONG_LISTING = 100_000  # Tables, which take about half a second to ground.
ABOVE_NOISE = 1.3  # An eigenvalue this far past the edge of noise's spectrum shows further classes.
REMAINDER_SHARE = 0.5  # Of the couplings' squares. With more left, other bounds do as well.
FAINT_ROW = 0.2  # But under this norm of a row, the bounds on ln Z follow the remainder's second order.
ORDERING_COUPLING = 0.8  # Spins have two modes above 1, and Potts variables several a little below.
AVERAGED_SHARE = 0.005  # Of the time left, for one elimination of the counts. A run has about 20.
AVERAGED_SECONDS = 0.5  # The same at most, which also bounds their memory.
CENTRING_ROUNDS = 2  # Each gains a factor of the remainder's norm.
AVERAGED_SAMPLES = 500, 4000  # The fewest and most. Their error is then far below the interval's width.
AVERAGED_PRODUCTS = 2_000_000_000  # In scoring those samples, which takes a tenth of a second.
AVERAGED_MAP_ROUNDS = 6  # Of each side. Searches go on from the assignment.
AVERAGED_SETTLED_WIDTH = 2.0  # Nats, within which no mode that the samples missed can matter much.

# Counts of groups.

LEAST_GROUP = 16  # Groups with fewer variables are quick to ground, and often to eliminate.
WIDEST_JOIN = 32  # Mini-buckets close few of the cycles in a group with more variables.
ADDER_ENTRIES = 64  # Each variable of a counting term costs about this many, once it is grounded.
COUNTS_SHARE = 0.3  # Of the time, for a bound on counts while other methods can follow.
COUNTS_PHASE = 16  # Phases with this few evaluations soon show that marginals have stopped moving.

# Formulas that are contracted, and not grounded.

RULE_GROUNDINGS = 100_000  # With fewer, the ground methods are quick, and tighter.
FEW_RULE_GROUNDINGS = 5_000  # With more, a beam can take all the time, so mean field goes before it.
EXCLUSION_GROUNDINGS = 1_000_000  # These pairs take only seconds to ground and merge into cliques.
TIED_SOFT_ATOMS = 50_000  # With more weights on a relation's atoms, clusters are slow to find and too coarse.
GROUNDINGS_PER_ATOM = 8  # A formula with fewer is not much larger than the arrays that would contract it.
DENSE_ATOMS = 10_000_000  # Each of these can have a number of its own. An ascent keeps a dozen such arrays.
NEW_LISTED_ATOMS = 500_000  # Past those, a refinement lists this many more atoms, or as many as it has.
MOST_LISTED_ATOMS = 3_000_000  # Each takes some hundred bytes in the joins of a contraction.
RULE_REFINEMENT_GAIN = 0.1  # nats. A finer tying that promises less is not worth compiling.
RULE_FIELD_SHARE = 0.5  # Of the time, for mean field's first start, since the other solvers build on it.
RELAXED_START_ROUNDS = 6  # Of cutting planes, for a start of mean field. Later ones only move ties about.
RELAXED_START_SHARE = 0.1  # Of the time, for those.
RULE_STARTS_SHARE = 0.15  # And for its other starts.
RULE_CHAINS_SHARE = 0.15  # For the chains that correct its marginals, since the upper bounds come after them.
RULE_CHAINS_LAST_SHARE = 0.9  # Where no other method follows them.
RULE_CHAINS_COMPILING = 0.4  # The most that compiling their sweeps may take of the bounds' time.
RULE_CHAINS_TRUSTED = 0.02  # Samples with this error beat belief propagation, which short cycles mislead.

# Samples from chains. Their memory is the number of successive draws that are worth one independent sample.

TRIAL_CHAINS, TRIAL_ROUNDS = 32, 8  # measure a memory to about a quarter of itself.
GUESS_SHARE = 0.35  # Of the time left, for the chains' start. Twice that still leaves time to draw.
TRIAL_SHARE = 0.35  # Of the time left, since the samples themselves take about as long again.
FIRST_SPACING, MOST_SPACING = 8, 512  # Sweeps between draws. Chains that need more are better tempered.
SHORT_MEMORY = 1.5  # Draws that are twice as far apart as these are all but independent.
MIXED_MEMORY = 3.0  # Chains with a longer one have not been seen to forget their start within the rounds.
STUCK_MEMORY, STUCK_SPACING = 6.0, 128  # Such chains have hardly begun to, so the trial ends.
CHANCE_DRIFT = 6.0  # A squared drift of so many standard errors is seldom chance.
SWEEPS_A_CLUSTER_MOVE = 8  # They cost less than it does, and mend the details that it is slow to change.
THINNING_SHARE = 0.7  # Of the time left, so that a slower pace still keeps the limit.
TEMPERING_SHARE = 0.6  # Of the time left. The rest parts the chains that resampling has copied.
TEMPERED_CHAINS = 64, 8192  # Fewer weigh the modes too roughly, and more are past what samples are used for.
SLOW_COOLING_SWEEPS = 4096  # Until each chain can have so many, more sweeps are better than more chains.
MOST_COOLING_SWEEPS = 16_384  # Weights that still differ after these do so because modes froze apart.

# Sums over the partitions of an equivalence relation.

ENTRIES_PER_SUBSET_TERM = 0.3  # A term of a sum over subsets takes about as long as this many entries.
FAINT_PAIR = -8.0  # A pair that scores less is too seldom together to shape the blocks.
FIRST_BLOCK_TERMS = 2e6  # The first blocks take this many terms, so that an interval comes at once.
FIRST_ITEM_TERMS = 3000  # Or this many for each item, which keeps blocks of about ten whole.
BLOCK_GROWTHS = 9, 81, 729  # Later blocks take these multiples, and so have two more items each time.
SURE_PAIRS = (
    0.98,
    0.7,
)  # Lower bounds hold together the pairs with such marginals, to fit a cluster in a block.
TANGLED_SHARE = 0.05  # Of the width. That is not worth trying if the cut clusters account for less.
PARTITION_SAMPLER_SHARE = 0.6  # Of the time left, since larger blocks follow.
PARTITION_SWEEPS = 100  # Moves of each item, before chains from one start are believed to have left it.

# The best partition of an equivalence relation.

STAR_LEAVES = 3, 4, 5, 6  # The most in a star inequality. Wider ones are tighter, but many more are needed.
ROUNDS_PER_LEAF = 12  # So each width comes in only after this many more rounds.
LONGEST_CYCLE = 60  # Pairs. Longer cycles bound little for the terms that they take.
WEIGHED_LEAVES = 5_000_000  # In a round of looking for broken stars, so that it takes a fraction of a second.
FEWEST_LEAVES = 48  # That are weighed for one star, however many stars share the round.
NEW_PARTITION_TERMS = 200_000  # In a round, or two for each pair. More are mended by the same few changes.
PARTITION_TERMS = 4_000_000  # In the linear program, beyond which an iteration is too slow to converge.
PARTITION_ITERATIONS = 20  # And as many more in each round, since the first rows are soon replaced.
MOST_PARTITION_ITERATIONS = 200  # In a round, which is also a restart.
SUBSET_TERMS = 3e6  # For solving small components after a round of the bound. More are allowed as it stalls.
QUICK_SUBSET_TERMS = 5e7  # Blocks that take more are proved sooner by the linear program, which goes first.
FIRST_SWEEPS = 10  # Of annealing, and twice as many in each round, since an easy model needs few.
MOST_SWEEPS = 320  # Longer runs gain less than more of them do.
REHEATING = 0.08, 0.8  # The range of first temperatures, over what holds a usual item in its cluster.
REHEATING_SECONDS = 4.0  # For a round, so that the bound has its turns.
WINDOW_CLUSTERS = 16  # Usual clusters that are annealed together. A move's cost grows with their number.
WIDEST_WINDOW = 2500  # Items, whose square is also the most scores that a round holds.
WINDOW_LINKS = 200_000  # Pairs of clusters that are tried in a round, by a loop in Python.
ANNEALED_COPIES = 32  # Of a window. Up to about this many, NumPy's overhead is most of a move's cost.
ANNEALED_ITEMS = 8192  # In the copies of a window. A large one gains more by sweeps than by copies.
ANNEALED_ENTRIES = 2**19  # Copies times items times clusters, which then stay in the cache.
IDLE_PARTITION_ROUNDS = 12  # Of the bound and of the search, after which neither is likely to gain.

# The upper bound from the groundings that beliefs break.

RULE_REGIONS_SHARE = 0.5  # Of the time left, since its first rounds gain the most.
FIRST_REGIONS = 16_000  # A bound on these groundings is optimised in less time than it takes to compile.
REGIONS_GROWTH = 3  # A round adds this many times the groundings that it has, so there are few to compile.
REGIONS_GAIN = 0.02  # Of the width. A step, or all the rounds to come, must promise this much.
SMALL_COMPONENT_BITS = 16  # A component with no more than 2¹⁶ worlds is eliminated.
EXACT_REGIONS_SECONDS = 3.0  # Elimination that takes longer would hold up the next round.
JOINED_REGION_TABLES = 3000  # With more, ordering and joining take longer than adding groundings does.

# Cutting planes, for MAP on rules.

PLANES_SHARE = (
    0.5  # Of the time, if the ground methods can follow. Their searches do better on frustrated rules.
)
SEARCHED_GROUNDINGS = (
    200_000  # For each second that is left. With more, those methods would barely have started.
)
NEW_CUTS = 100_000  # In one round, which then takes about a second.
LEAST_EXCESS = 0.02  # A grounding that is broken by less waits until the bound has stalled.
PLANE_EFFORTS = (
    2_000_000,
    64_000_000,
)  # Rows of joins in a search for broken groundings, at first and at most.
PLANE_ITERATIONS = 60, 4000  # Between two such searches, likewise. Early programs are not worth solving well.
ROUND_LITERALS = 50_000_000  # The iterations of a round visit no more, so that it takes under a second.
PLANE_TURNOVER = (
    0.05  # Slack cuts are dropped only while this share is new, so that the last rounds cannot cycle.
)
SETTLED_GAIN = 0.01  # Of the interval. Once a round of the linear program gains less, branching gains more.
PLANE_GAIN = 1e-3  # Of the interval. A round that gains less, branching included, counts as idle.
PLANE_PATIENCE = 6  # Idle rounds, and as many worlds that are no better, before the planes give up.
WORLD_SHARE = 0.5  # Of the bound's time, for worlds.
MOST_REPAIRS = 30  # Rounds for one world. One that needs more is moving its faults about.
STALE_GAIN = 0.1  # Of the interval. Once the bound has fallen by this, a new start beats more repairs.
SORTED_CUTS = 50_000  # With fewer, an order is repaired before JAX could be loaded to score a sorted one.
FIRST_SORTS = 3  # Worlds by sorting that may fail in a row, as all do if the relation is no linear order.
INSERTION_SWEEPS = 30  # Over an order's items. Later ones gain next to nothing.
COOLING = 1.0, 60.0, 14  # Mean field's first and last coldness, in units of an atom's gain, and its stages.
COOLING_STEPS = 25  # At each stage. It need only follow the optimum, which moves little.
COOLING_SHARE = 0.4  # Of the time left. After that it goes straight to the last stage.
BRANCHING_SECONDS = (
    0.3  # For the first branch and bound. A later one has as long as all the rounds before it.
)
NODE_ITERATIONS = 100  # Between two branchings. A child starts from its parent's solution, and needs few.
NODE_LITERALS = 500_000  # In all the open nodes. Past that, the components that have most are given up.

# The spectral bound by low rank.

NEWTON_SPINS = 100  # With no more, Newton's method on the dense matrix takes no time, and is more accurate.
GRID_BANDS = 2.5  # A torus's bandwidth is twice the root of its size. Mini-buckets do better on such models.
FRUSTRATED_SHARE = 0.9  # Of the couplings. A relaxation that satisfies more gains little on the local bounds.
SPECTRAL_RANK = 24  # The optimum's is under 20 on 5,000 spins. Too low a rank only costs some tightness.
DENSE_COUPLING = 0.1  # A matrix with more of its entries filled is quicker to multiply as a dense one.
PROBING_SWEEPS = 15  # These bring the relaxation within a few percent of its value.
FIRST_SPECTRAL_SWEEPS = 60  # These bring the bound within about a percent of it.
SPECTRAL_ROUNDS = 6  # After two thousand sweeps, what is left is due to the rank.
SPECTRAL_TOLERANCE = 0.01  # Of the interval. A bound that can gain no more leaves the time to others.
SPECTRAL_SWEEPS_SHARE = 0.15  # Of the time left, for the first round. Planning its proof takes as long again.
SPECTRAL_AT_ONCE_SHARE = (
    0.02  # Of the time limit. After a longer first round, annealing would have too little.
)
COUPLINGS_A_ROW = 12  # In a sweep, a row's own work takes as long as this many of its couplings.
COUPLINGS_AN_ENTRY = 4  # And this many couplings take as long as an entry.
SHIFT_SLACK, LEAST_SHIFT = 0.05, 1e-7  # Added to an estimated shift, since a failed proof is paid for twice.
PROOF_SHARE = 0.3  # Of the time left, for one factorisation. A model that needs more loses some couplings.
EARLY_SUM_PROOF_SHARE = 0.08  # Likewise for an early bound on ln Z, since the marginals wait for it.
LONGEST_PROOF = 60.0  # Seconds, if there is no time limit.
LEAST_PROOF_FLOPS = 2e9  # These take a twentieth of a second, which is never worth saving.
PROOF_ENTRIES = 60_000_000  # Half a gigabyte, or a dense matrix of 11,000 rows.
THINNING = 0.5, 0.93  # The range of the share of couplings that a try keeps, since a plan takes time too.
THINNING_POWER = 0.2  # On sparse graphs a factorisation's cost is about the fifth power of their number.
SPARSE_PIVOT_DEGREES = 4, 64  # The range of the most neighbours of a row that is eliminated as a sparse one.
ROWS_A_NEIGHBOUR = 80  # Within that range. The fill of such a row costs as much as a dense row would.
LEAST_PIVOT_SHARE = 0.015  # Of the rows. A round that eliminates fewer saves less than its copies cost.
SPARSE_FACTOR_ENTRIES = 3_000_000  # With more, a round takes tenths of a second.

# The first answer, from local moves.

MOVES_SHARE = 0.15  # Of the time limit, since the methods that follow do better.
MOVES_SECONDS = 0.03, 0.4  # The most for a small model, and for any.
MOVES_SWEEPS = 200  # These come within 1% of the best known cuts, and ten times as many gain half of that.
MOVES_ENTRIES = 10_000_000  # A model with more takes seconds to lay out, and messages label it sooner.
RULE_MOVES_SHARE, RULE_MOVES_SECONDS = 0.7, 0.6  # On rules, where what follows takes seconds to compile.
MANY_FACTS = 1_000_000  # With more, even the search for an exact engine takes a second.
MOVES_CUTS = 50_000  # A world that breaks more groundings is not mended in that time.
MOVES_TABLES = 2000  # With fewer, even a failed try at elimination is over in a few tenths of a second.

# The rules of `auto`.

SEARCH_PASS_SHARE = 0.25  # Of the time limit, for one pass over the tables. A search needs several.
MEAN_FIELD_SHARE = 0.4  # Of the upper bounds' time. It is more than usual, since it also gives marginals.
QUICK_MARGINALS_SECONDS = 3.0  # Exact marginals that take longer wait until estimates have failed to settle.
CHECKED_TABLES = 5000  # Sampling is cheap enough to check belief propagation on a model with no more tables.
TEMPERED_ENTRIES = 100_000  # In a chain's sweep. With more, chains that carry on give marginals much sooner.
TEMPERED_WORK = 2e10  # Some seconds. Marginals that need more come sooner from an exact engine or beams.
GIBBS_ROUNDS = 25  # Chains that need more are caught in modes, which they weigh wrongly, so beams take over.
DERIVING_ROUNDS = (
    30  # Of sampling beside recursive rules. They take seconds, and show whether more would help.
)
FEWEST_DERIVED = 200  # Effective samples that give marginals. With fewer, even their error is a guess.
ENOUGH_DERIVED = 40_000  # Effective samples, which leave a standard error of at most 0.0025.

# Annealing, for MAP on ground models.

ANNEALED_GRAPH_ENTRIES = 8_000_000  # A larger model leaves time for too few sweeps.
ANNEALED_STATES = 16  # With more for a variable, sweeps are slow and neighbourhoods do better.
ANNEALING_SHARE = 0.35  # Of the time limit, for one cooling, so that the upper bounds have their turn.
ANNEALING_COMPILES = 4.5, 0.8  # Seconds left that repay compiling the sweeps, before JAX is loaded and after.
FIRST_ANNEALING = (
    600  # Sweeps. Fewer would seldom beat the first moves, and so would lose their claim on the time.
)
ANNEALING_GROWTH = 4  # In the sweeps of each round. The earlier rounds then take a third as long as the last.
SWEEPS_A_VARIABLE = 20  # Slower coolings gain less than more of them do.
ANNEALING_PATIENCE = 3  # Rounds in a row that find nothing better than the run has.
FUSED_TABLES = 1_000_000  # In all the worlds that a round fuses, which then takes some tenths of a second.

# The portfolio: how solvers that run together share the time.

BEAM_PATIENCE = 0.4  # Of the time limit. A beam that takes longer is given up, so that others have a turn.
FIRST_BEAM_PATIENCE = 0.2  # Likewise for the one that only fills the wait for an exact engine.
TRIAL_STEPS = 4  # Each upper bound gets these before it is judged, since its first steps show little.
LEAST_UPPER_SHARE = 0.08  # Of the upper bounds' time, since one that is not gaining may yet.
RECENT_PART = 0.4  # An upper bound's pace is measured over this last part of its time.
ESTIMATE_SHARE = 0.2  # Of the time that searches leave. Marginals settle much sooner than bounds.
LOWER_STEPS = 6  # The most that follow one step of an upper bound, whose new hints are then worth more.
LOWER_HEAD_START = 0.3  # Seconds beyond a lower bound's share, so that a short run has both sides.
SEARCH_HEAD_START = 0.05  # Of the time limit. A search that closes the gap in it spares loading JAX.
LONGEST_HEAD_START = 1.0  # Seconds, so that a long time limit does not delay the bounds.
GAIN_FACTOR = 3.0  # Narrowing the interval multiplies a claim on the time by this, and a better answer twice.
TELLING_GAIN = 2e-3  # Of the width. A step that narrows the interval by less has gained nothing.
CATCHING_UP = 0.25  # A bound that closes this much of its distance to the best in a step is gaining too.
ACCURATE_NATS = 2e-3  # An estimate that is this close needs the time less than the bounds do.
ROUGH_NATS = 0.05  # So does one that is this close, beside an interval that is hundreds of times as wide.

# Finding rules: the front door.

MOST_ATTRIBUTES = 4096  # Of one search, the commonest first. Each may be paired with each other.
MOST_HEAD_TUPLES = (
    2_000_000  # That stand as one end of a predicate with three or more arguments. All are listed.
)
MOST_FALSE_PAIRS = 5_000_000  # Listed to leave out unknown atoms. Among more, those count as false.
FEWEST_TWIN_FACTS = 10  # Two relations with fewer may be the same by chance.
SEARCHES = 5  # Whose weights are averaged, where there is time. More would mostly lengthen the list of rules.
MOST_AVERAGED_FACTS = 300  # Of a head. With more, one search is steady, and its rules are fewer to read.
QUICK_SEARCH = 0.15  # Of its time. After a search that took longer, too few more would fit.
TIME_UNITS = 50  # In a time limit. A search gets a whole number of them, so rounding loses at most 2%.
LONGEST_SEARCH = 1e6  # Seconds that stand for no limit, since the time is shared out.
SEARCH_SHARE = 0.6  # Of the time, where the weights must then be learned together.
WRITING_A_HEAD = 0.02  # Seconds to spell and parse one head's rules, of which there may be a hundred.
MOST_WRITING_SHARE = 0.1  # Of the time. A short search finds few rules to write.

# The search for rules: how much is sampled and counted for a target, for each second that is planned for it.

TIME_BY_FACTS = 0.6  # A target's time is this power of its facts. Large ones matter more, and can be sampled.
FACTS_A_CONSTANT = 0.01  # Even the smallest target makes arrays over all the constants, which counts as this.
BORROWED_TIME = 1.3  # A target may take this many times its share of the time left.
SEARCH_THREADS = 4  # With more, they only wait for the interpreter's lock.
PROGRESS_SECONDS = 0.5  # Between reports of the rules so far.
EXAMPLES_A_SECOND = 8000  # Fitting these takes about a third of the time.
EXAMPLES = (1500, 100_000)  # The least that fit a few rules, and the most that memory allows each thread.
FALSE_ATOMS_A_FACT = 8  # With more, the noise in the weights is nearly all from the facts.
TRIALS_A_SECOND = 60_000  # Of paths in a round of proposals, which then takes a few hundredths of the time.
TRIALS = (10_000, 1_000_000)
MOST_TRIALS_A_PAIR = 400  # More would only find the same paths again.
CHAINS_A_SECOND = 80  # Counted in a round of proposals.
CHAINS = (30, 400)
CHAIN_WORK_A_SECOND = 500_000  # Look-ups in one chain's count, which is then at most 2% of the time.
CHAIN_WORK = (200_000, 10_000_000)
FEWEST_CHAINS = 5  # These are counted at true facts however late it is.
SCREENING_SHARE = 0.3  # Of a target's time, by which chains have been counted at true facts.
COUNTING_SHARE = 0.5  # By this they have been counted at all examples.
PROPOSING_SHARE = 0.15  # The most that a later round of proposals takes.
CHAIN_CACHE_BYTES = 800_000_000  # Products of relations, which many chains and targets share.
# A product is held dense if that takes at most this many entries for each of its own.
DENSE_WALK_ENTRIES = 12
CANDIDATE_ENTRIES = 12_000_000  # Values that a round of proposals may add, at 16 bytes each.

# Its examples and candidates.

SCREENED_FACTS = 1500  # These show any chain that explains a few facts in a thousand.
TELLING_LIFT = 4.0  # A chain's walks must end at a fact this much more often than the background's to count.
SHORT_CHAIN_FAVOUR = 2.0  # Short chains are few, cheap and readable, so their proposals go first.
MIXTURE_STEPS = 15  # Of EM. A rough mixture serves, since the importance weights correct for it.
MIXTURE_CHAINS = 30  # Each must be counted at all examples, however late it is.
FEWEST_PATH_DRAWS = 10  # Fewer are not worth that count.
NEWCOMER_SHARES = (0.15, 0.85)  # So that constants both with and without facts are among the examples.
# Log-odds are seldom linear in a count that goes higher, so it has only thresholds.
LARGEST_LINEAR_COUNT = 16
CONDITION_PAIRS_SEEN = 3_000_000  # In a round of proposals, which bounds its memory.

# Its choice of rules. Penalties are in nats for each rule.

RULE_PENALTIES = (512.0, 128.0, 32.0, 16.0, 8.0, 5.0, 3.0, 2.0, 1.2)
PROPOSING_PENALTIES = (16.0, 8.0, 5.0)  # Here the strong rules are in, so residuals show what they miss.
LARGEST_FINAL_PENALTY = 16.0  # Noise does not gain as much among millions of candidates.
HURRIED_PENALTY = 8.0  # The path skips to this if time is short, so that it does not end with a rule or two.
HURRIED_SHARE = 0.6  # Of a target's time, after which it is short.
USUAL_PENALTY = 3.0  # For data with too few facts to hold out.
HELD_OUT_SHARE = 0.15  # Enough for one number that all targets share.
RULE_PRECISION = 1.0  # Of a weight's Gaussian prior. Like rules then share weight, which is steadier.
WORST_HELD_OUT_LOSS = 15.0  # Of one false atom, which may stand for thousands, and would choose the penalty.
MOST_RULES = 80  # For a target, so that a person can read them.
SHORTLIST = 64  # Candidates whose overlap with the chosen rules is worked out in a round.
RULES_A_ROUND = 10  # With more, the quadratic model of their gains is too far off.
ROUNDS_A_PENALTY = 3  # What is left is found under the next penalty.
NEWTON_STEPS = 12  # A refit from the last weights needs two to five.
LONGEST_WEIGHT_STEP = 4.0  # Nats, for a rule that has no curvature yet.

# Bipartite matchings.
MATCHING_CONFLICTS = 30_000_000  # Zeros in a factor graph's pairwise tables, which take seconds to sort.
MATCHING_RIVALS = 200_000  # Pairs of edges at one vertex, past which no ground method follows.
RIVALS_PER_EDGE = 32  # With fewer they may still follow, since a sparse graph can be narrow.
NARROW_MATCHING = 4  # Vertices on the smaller side, whose subsets are few however long the other side is.
EXACT_MATCHING_ROWS = 24  # None follows past these rows of a dense graph, whose subsets are too many.
DENSE_ASSIGNMENT = 200**2, 4096**2  # Entries for SciPy, which is slow to import and cannot be stopped.
DENSE_ASSIGNMENT_FILL = 16  # Entries for each edge, past which shortest paths on the edges are quicker.
SCALING_RESIDUAL = 1e-5  # For each row. The bounds are then within about this of their best.
SCALING_STEPS = 1000  # Where some edges all but exclude others, the residual falls only as 1 / steps.
SCALING_SHARE = 0.15  # Of the time left, for each of the three iterations.
MATCHING_STEP = 0.8  # Undamped messages go round a cycle for ever.
MATCHING_BATCH_ENTRIES = 10_000_000  # Edges times draws in a step, which take under 0.1 s.
MATCHING_BATCH = 32, 4096  # Draws in a step. With fewer, Python's loop over the rows takes the time.
TRIAL_MATCHINGS = 100  # Draws, after which sampling ends if one of them has nearly all the weight.
MATCHINGS_PER_SAMPLE = 20  # Effective draws, with which few samples are the same draw.
LEAST_EFFECTIVE_MATCHINGS = 20  # With fewer, the spread of the weights does not measure the error.
LEAST_EFFECTIVE_SHARE = 1e-3  # Below it, the weights' tail is too heavy for their spread to be trusted.
MATCHING_ERROR = 0.01  # Nats, at which the sampling of matchings ends.
MATCHING_SHARES = 0.1, 0.9  # Of the time left for sampling: if other methods follow, and if none does.

# Learning on a partly labelled network, where held-out labels judge each step.
HELD_OUT_FEWEST = 10  # labels, below which a fold says nothing
HELD_OUT_FOLDS = 5  # at most. A fold keeps four fifths of the labels, so its network is like the whole one.
HELD_OUT_LABELS = 2000  # in all the folds, which tell apart scores that differ by a percent
HELD_OUT_SPARE = 20_000  # labels, from which one fold can be spared; below it, several folds use them all
HELD_OUT_ENOUGH = 500  # labels in the folds, past which a large network gets no more than two
HELD_OUT_WORK = 10_000_000  # entries in all the folds' networks, whose messages take a second or two
HELD_OUT_PER_WEIGHT = 20  # labels, with which a weight is not fitted to noise
HELD_OUT_MEMBERS = 20  # of a template, from which its weights are a population whose spread can be chosen
HELD_OUT_PRIORS = 5  # that are tried, each half as wide as the last
HELD_OUT_ROUNDS = 3  # of each step. Self-training gains most in its first, and drifts in the end.
HELD_OUT_PROGRESS = 0.01  # The share of the error that a round must remove to earn another.
HELD_OUT_GAIN = 1e-4  # A regression ends at a step that gains this share of its loss, far below its noise.
HELD_OUT_EVALUATIONS = 1000  # of one regression, which needs so many only if no prior holds its weights
HELD_OUT_PHASE = 5  # sweeps between looks at the clock
HELD_OUT_SWEEPS = 30  # at most, since later ones move few beliefs
HELD_OUT_MOVED = 1e-2  # The sweeps end sooner when a phase moves the beliefs by this much on average.
HELD_OUT_ENTRIES = 50_000_000  # in the ground tables, which then take a few gigabytes
HELD_OUT_FROZEN = 0.5  # The share of labels that hard formulas may fix, before the rest say too little.
HELD_OUT_BETHE_WORK = 10_000_000  # Weights times entries, at which Bethe's curvature takes a few seconds.
HELD_OUT_BETHE_STEPS = 20  # From a good start it converges in ten, unless a phase transition is near.
ODDS_BATCH_ATOMS = 4_000_000  # Atoms whose log-odds are summed at once: 32 MB, and about a second at most.
