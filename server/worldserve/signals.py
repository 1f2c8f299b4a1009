"""The signals that ask a server or a gateway to drain and exit."""

import signal


def stop_signals() -> list[signal.Signals]:
    """A closed terminal sends SIGHUP, which stays ignored under `nohup`."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
