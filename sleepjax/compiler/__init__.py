"""Makes many runs fast side by side, and compiles and caches their programs. It knows nothing of bandits.

The rest of sleepjax writes code for one run. `Lanes.map` does the job of `jax.vmap` on it: it traces the code, and puts
the jaxpr through these passes, in order. Each is a subclass of `Rewriter`, the interpreter in `interpreter.py`.

1. `Simplify` (simplify.py, random_keys.py) replaces `jax.random` and indexing into short arrays with elementwise
   operations, which fuse with their uses. A learner that leans on either is up to 4 times as fast for it.
2. `Unroll` (unroll.py), on a GPU only, holds each entry of a small array as a vector of runs, so that several rounds
   fuse into one kernel.
3. `Batch` (lanes.py, batch_rules.py) adds the axis of runs, last where that fills a CPU's vector unit. It writes
   reductions as elementwise operations, and stores the values that XLA would compute twice. With the first pass, it is
   2 to 12 times as fast as `jax.vmap` at 10 or 50 arms.

`SLEEPJAX_PLAIN=1` turns all three off, and leaves `jax.vmap`. Results are the same either way, up to rounding.

The rest of sleepjax imports only from these modules:

    primitives   for learners and problems: `materialize`, `materialize_always`, `threefry`, and limits such as `SMALL`
    tracing      `current_code`, inside which all users' code is traced; `hash_of_lowered`, `inputs_read`, `is_key`
    lanes        `Lanes`
    compiling    `Executable`, `compiler_options` and `passes_enabled`
    jaxprs       questions about a traced program, such as which outputs depend on which inputs
    interpreter  `interpret`, `bind` and `Rewriter`, to run a traced program again with changes
    widths       how many runs go side by side
    user_vmap    `Lanes` for a user's own `jax.vmap`
"""
