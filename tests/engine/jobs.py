"""Sweeps that run in processes of their own. Each writes its result and a log of its events in `folder`."""

import functools
import os
import signal
import time

import jax
import psutil

import sleepjax as sj
from sleepjax.engine.saving import resume, storage
from sleepjax.engine.sweeps import hosts
from sleepjax.engine.sweeps.program import Program
from tests.engine.helpers import Fixed

HORIZON, CHUNK, TILES = 1000, 20, 6


def sweep(learner=None, **changes):
    """Six tiles, with float sums and a variable for each arm."""
    env = sj.Environment(sj.Gaussian(sj.RandomMeans(3), 0.3), awake=0.8)
    arguments = {"horizon": HORIZON, "seeds": 4, "draws": TILES, "checkpoints": 9, "batch_size": 4, "record": "pulls"}
    return sj.simulate(learner or sj.AUERN(), env, **arguments | changes)


def wide_sweep(**changes):
    """Ten tiles in two programs, with 32-bit and 64-bit floats and NaN padding."""
    return sweep(horizon=sj.over("horizon", [300, HORIZON]), draws=5, record=["pulls", "estimates"], **changes)


def log(folder, *lines):
    with (folder / "log").open("a") as file:
        file.write("".join(f"{line}\n" for line in lines))


def start(cache, devices=1):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", True)
    os.environ["SLEEPJAX_CACHE"] = str(cache)


def watch(folder, pause):
    """Work in small chunks, `pause` seconds apart, and log each chunk as it is "run" and "saved"."""
    note, save, write, noted = resume.Journal.note, resume.Journal.save, storage.write_netcdf, []

    def logged_note(self, tile, progress):
        note(self, tile, progress)
        noted.append(f"{resume.name_of(tile)} {progress.t}")
        log(folder, f"run {resume.name_of(tile)} {progress.t}")
        time.sleep(pause)

    def logged_save(self, only_if_due=False):
        if only_if_due and time.monotonic() < self._due:
            return
        chunks = noted[:]
        save(self)
        log(folder, *(f"saved {chunk}" for chunk in chunks))

    def logged_write(dataset, path):
        path.touch()
        log(folder, "writing")
        write(dataset, path)

    resume.Journal.note, resume.Journal.save, storage.write_netcdf = logged_note, logged_save, logged_write
    Program.next_stop = lambda _, t, times: min(t + CHUNK, int(times[-1]))


def resumable(folder, cache, pause, save_seconds):
    start(cache)
    watch(folder, pause)
    resume.SAVE_SECONDS, resume._SAVING_SHARE = save_seconds, 1
    sweep(out=folder / "result.nc")


def on_devices(folder, cache):
    start(cache, devices=4)
    sj.save(wide_sweep(attrs={"devices": str(jax.device_count())}), folder / "devices.nc")
    log(folder, attempt(lambda: sweep(Fixed(sj.over("choice", [0, 1])), checkpoints=1)))


def attempt(run):
    try:
        run()
    except sj.InputError as error:
        return str(error)
    return "no error"


def on_hosts(folder, cache, port, number, late):
    """Host 0 has one device. Host 1 has two, and is `late`. Every socket stays on the loopback interface."""
    from jax._src.lib import _jax

    start(cache, devices=1 + number)
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    jax.devices()
    own = folder / str(number)
    own.mkdir()
    watch(own, pause=0)
    hosts._PATIENCE_MS, hosts._GATHERED = 20, 500
    for name in ("first", "again"):
        time.sleep(late * number * (name == "first"))
        sj.save(wide_sweep(out=folder / "hosts.nc"), own / f"{name}.nc")
    log(own, attempt(lambda: sweep(key=number)))
    log(own, attempt(lambda: sj.simulate(Fixed(2), sj.Environment(sj.Bernoulli([0, 1])), horizon=5, seeds=1)))
    process = psutil.Process()
    sockets = (getattr(process, "net_connections", None) or process.connections)()  # renamed in psutil 6
    log(own, " ".join(sorted({one.laddr.ip.removeprefix("::ffff:") for one in sockets})))
    jax.distributed.shutdown()
