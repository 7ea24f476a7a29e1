"""What only the Python client has to get right. It takes a call as JSON, and its daemon's TLS front and certificate."""

import asyncio
import gc
import json
import os
import pickle
import ssl
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import capsync
import httpx
import openai

CALL = json.loads(sys.argv.pop(1))
TLS_ADDRESS, CERTIFICATE = sys.argv.pop(1), sys.argv.pop(1)
SERVICE, URL = CALL["service"], CALL["url"]


def client() -> capsync.Capsync:
    return capsync.Capsync(CALL["endpoints"], address=CALL["address"], token=CALL["token"])


def sdk(base_url: str = CALL["base_url"]) -> openai.OpenAI:
    return openai.OpenAI(base_url=base_url, api_key=CALL["key"])


class Client(unittest.TestCase):
    """The service has one slot."""

    def test_a_set_up_that_would_not_ask_is_refused(self) -> None:
        with self.assertRaisesRegex(ValueError, "not among the endpoints"):
            client().wrap(sdk(CALL["base_url"] + "x"), SERVICE)
        with self.assertRaisesRegex(ValueError, "list the endpoints"):
            capsync.Capsync(address=CALL["address"]).http_client(SERVICE)
        with self.assertRaisesRegex(ValueError, "on capsync already"):
            client().wrap(client().wrap(sdk(), SERVICE), SERVICE)
        with self.assertRaisesRegex(TypeError, "http_client"):
            client().wrap(object(), SERVICE)
        with self.assertRaisesRegex(TypeError, "httpx or httpx2"):
            client().http_client(SERVICE, "20s")

    def test_an_sdk_may_add_the_end_of_its_endpoints_url(self) -> None:
        ai = client().wrap(sdk(CALL["base_url"].removesuffix("/v1")), SERVICE, wait="0s")
        with client().acquire(SERVICE, {"requests": 1}, wait="1m"), self.assertRaises(capsync.NoRoomError):
            ai.post("/v1/embeddings", cast_to=httpx.Response, body={})

    def test_a_bad_option_is_named(self) -> None:
        with self.assertRaisesRegex(capsync.CapsyncError, "wait"):
            client().wrap(sdk(), SERVICE, wait="soon").embeddings.create(model="m", input="text")

    def test_a_copy_of_the_sdk_raises_no_room_which_can_be_pickled(self) -> None:
        ai = client().wrap(sdk(), SERVICE, wait="0s").with_options(timeout=30)
        with client().acquire(SERVICE, {"requests": 1}, wait="1m"), self.assertRaises(capsync.NoRoomError) as raised:
            ai.embeddings.create(model="m", input="text")
        self.assertIn("concurrency", pickle.loads(pickle.dumps(raised.exception)).why)

    def test_the_given_client_is_used_and_closed(self) -> None:
        seen: list[httpx.Request] = []
        through = httpx.Client(event_hooks={"request": [seen.append]}, auth=("private", "private"), headers={"A": "b"})
        with client().http_client(SERVICE, through) as http:
            http.post(URL, content=b"{}").raise_for_status()
        self.assertEqual([(request.headers["A"], request.content) for request in seen], [("b", b"{}")])
        self.assertTrue(seen[0].headers["Authorization"].startswith("Bearer "))
        self.assertTrue(through.is_closed)

    def test_a_daemon_that_is_not_trusted_is_not_taken_for_down(self) -> None:
        blind = capsync.Capsync(CALL["endpoints"], address=TLS_ADDRESS, send_when_down=True)
        with self.assertRaisesRegex(capsync.CapsyncError, "can't trust"):
            blind.acquire(SERVICE, {"requests": 1})
        with self.assertRaisesRegex(capsync.CapsyncError, "can't trust"):
            asyncio.run(blind.http_client(SERVICE, httpx.AsyncClient()).post(URL))
        trust = ssl.create_default_context(cadata=CERTIFICATE)
        trusting = capsync.Capsync(CALL["endpoints"], address=TLS_ADDRESS, token=CALL["token"], tls=trust)
        with trusting.acquire(SERVICE, {"requests": 1}, wait="1m") as grant:
            self.assertTrue(grant.reservation)

    def test_threads_share_a_client(self) -> None:
        with client().http_client(SERVICE) as http, ThreadPoolExecutor(8) as pool:
            self.assertEqual({answer.status_code for answer in pool.map(http.post, [URL] * 32)}, {200})

    def test_a_forked_child_has_its_own_connection_to_the_daemon(self) -> None:
        shared = client()
        shared.acquire(SERVICE, {"requests": 1}, wait="1m").done()
        if not (child := os.fork()):
            opened = False
            try:
                gc.disable()  # it would close what earlier tests left open
                inherited = len(os.listdir("/dev/fd"))
                shared.acquire(SERVICE, {"requests": 1}, wait="1m").done()
                opened = len(os.listdir("/dev/fd")) > inherited
            finally:
                os._exit(not opened)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_a_stream_that_is_kept_unread_lapses_at_last(self) -> None:
        with client().http_client(SERVICE, reserve="200ms") as http, http.stream("POST", URL, json={"stream": True}):
            client().acquire(SERVICE, {"requests": 1}, wait="30s").done()

    def test_a_cancelled_task_gives_up_its_place_on_any_loop(self) -> None:
        shared = capsync.AsyncCapsync(CALL["endpoints"], address=CALL["address"], token=CALL["token"])

        async def main() -> None:
            async with shared.http_client(SERVICE, wait="20s", reserve="10m") as http:
                async with await shared.acquire(SERVICE, {"requests": 1}, wait="1m"):
                    with self.assertRaises(TimeoutError):
                        await asyncio.wait_for(http.post(URL), 0.2)
                    await asyncio.to_thread(until_none_waits)
                self.assertEqual((await http.post(URL)).status_code, 200)

        asyncio.run(main())
        asyncio.run(main())


def until_none_waits() -> None:
    headers = {"Authorization": f"Bearer {CALL['token']}"}
    for _ in range(600):
        if '"waiting":1' not in httpx.get(f"{CALL['address']}/v1/status", headers=headers).text.replace(" ", ""):
            return
        time.sleep(0.1)
    raise AssertionError("the cancelled call still waits")


unittest.main()
