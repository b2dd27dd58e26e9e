"""Driving Firefox over WebDriver BiDi. Playwright needs commands that Firefox ESR lacks."""

import asyncio
import itertools
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import aiohttp


@contextmanager
def start_firefox(executable, profile_directory):
    """Yield a function that sends a BiDi command to a headless Firefox, and returns its result."""
    options = ["--headless", "--profile", profile_directory, "--remote-debugging-port", "0"]
    command_ids = itertools.count()

    def run_coroutine(coroutine):
        # In another thread, because Playwright runs its own event loop in this one.
        return executor.submit(loop.run_until_complete, coroutine).result()

    async def connect_socket(url):
        session = aiohttp.ClientSession()
        return session, await session.ws_connect(f"{url}/session")

    def send_command(method, **parameters):
        message = {"id": next(command_ids), "method": method, "params": parameters}
        run_coroutine(socket.send_json(message))
        reply = run_coroutine(socket.receive_json(timeout=120))
        assert reply["type"] == "success", reply
        return reply["result"]

    with (
        subprocess.Popen([executable, *options], stderr=subprocess.PIPE, text=True) as process,
        closing(asyncio.new_event_loop()) as loop,
        ThreadPoolExecutor(1) as executor,
    ):
        try:
            urls = (re.search(r"BiDi listening on (ws://\S+)", line) for line in process.stderr)
            session, socket = run_coroutine(connect_socket(next(filter(None, urls))[1]))
            send_command("session.new", capabilities={})
            yield send_command
            run_coroutine(session.close())
        finally:
            process.terminate()
