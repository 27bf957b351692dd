import asyncio
import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
from harness import DECOY, ROOT, is_alive, wait_for
from prometheus_client.parser import text_string_to_metric_families

from canarybox.supervisor.admin import reading, recorder, tally
from canarybox.supervisor.audit import AuditLog

VERIFY = "/api/admin/credentials/audit/verify"
APPROVALS = "/api/admin/approvals"
READS = ("/health", "/metrics", APPROVALS, "/api/admin/sessions", "/api/admin/events")


def write(box, *entries):
    with AuditLog(box.state) as log:
        log.extend(entries)


def change(box, old, new):
    (segment,) = box.state.glob("audit/*.jsonl")
    assert old in segment.read_bytes()
    segment.write_bytes(segment.read_bytes().replace(old, new))


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        (sample.name.removeprefix("canarybox_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_without_the_token_nothing_is_served_and_the_log_stays_small(own_box, serve):
    client = serve()
    token = client.token
    wrong = ("", "Bearer", f"Bearer {token[:-1]}", f"Bearer {token}0", token, b"Bearer \xff")
    requests = [("POST", VERIFY), ("POST", f"{APPROVALS}/0a"), ("GET", f"/none?token={token}")]
    requests += [("GET", path) for path in READS]
    for header in wrong:
        for method, path in requests:
            response = client.request(method, path, headers={"Authorization": header})
            assert (response.status_code, list(response.json())) == (401, ["error"])
    assert [client.get(path).status_code for path in READS] == [200] * len(READS)
    output = client.stop()

    failures = own_box.entries("auth_failure")
    assert len(failures) == recorder.FAILURES_A_WINDOW + 1
    assert sum(entry["count"] for entry in failures) == len(wrong) * len(requests)
    assert not own_box.entries("verification")
    assert token[:-1] not in output + json.dumps(own_box.entries())
    assert (own_box.state / "admin.token").stat().st_mode & 0o777 == 0o600
    assert (client.process.returncode, len(output.splitlines())) == (0, 1), output
    assert [entry["event"] for entry in own_box.entries()[-2:]] == ["admin_stop", "seal"]


def test_the_metrics_token_opens_metrics_and_health_and_nothing_else(own_box, serve):
    client, file = serve(), own_box.state / "metrics.token"
    client.headers["Authorization"] = f"Bearer {file.read_text().strip()}"
    assert [client.get(path).status_code for path in READS] == [200, 200, 403, 403, 403]
    others = (VERIFY, f"{APPROVALS}/0a", f"/metrics/%2e%2e{VERIFY}", f"{VERIFY}?/health")
    assert {client.post(path).status_code for path in others} == {403}
    assert (len(own_box.entries("auth_failure")), own_box.entries("verification")) == (7, [])
    assert file.stat().st_mode & 0o777 == 0o600


def test_failures_are_logged_singly_again_in_the_next_window(own_box, monkeypatch):
    monkeypatch.setattr(recorder, "FAILURES_A_WINDOW", 1)

    async def fail():
        failures = recorder.Recorder(str(own_box.state), print)
        for _ in range(2):
            for _ in range(4):
                await failures.refused("the token is wrong")
            await failures.close_window()

    asyncio.run(fail())
    assert [entry["count"] for entry in own_box.entries("auth_failure")] == [1, 3, 1, 3]


def test_a_systemd_credential_takes_the_place_of_the_token_file(own_box, serve):
    own_box.put(own_box.outside / "canarybox-admin-token", f"{DECOY * 3}\n", 0o400)
    client = serve(token=DECOY * 3, env={"CREDENTIALS_DIRECTORY": str(own_box.outside)})
    assert client.get("/health").json()["ok"] is True
    assert not (own_box.state / "admin.token").exists()


def test_a_server_that_cannot_start_says_why_in_one_line(own_box):
    def refusal(*flags):
        result = own_box.cli("serve", "--port", "0", *flags)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        return result.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in refusal("--port", str(port))
    assert "not a loopback address" in refusal("--host", "0.0.0.0")
    own_box.put(own_box.state / "admin.token", DECOY * 3, 0o644)
    assert "open to other users" in refusal()
    own_box.put(own_box.state / "admin.token", "\n", 0o600)
    assert "must be one word" in refusal()
    for name in ("admin.token", "metrics.token"):
        own_box.put(own_box.state / name, DECOY * 3, 0o600)
    assert "must not be the admin token" in refusal()


def test_each_verdict_is_logged_and_a_damaged_log_still_gets_one(own_box, serve):
    write(own_box, {"event": "deploy", "session": "aa", "version": "1.4"})
    client = serve()
    expected = json.loads(own_box.cli("audit", "verify", "--json").stdout)
    assert client.post(VERIFY).json() == expected | {"ok": True, "logged": True}

    change(own_box, b'"1.4"', b'"1.5"')
    verdict = client.post(VERIFY).json()
    assert (verdict["status"], verdict["first_break"]["seq"]) == ("broken", 4)
    assert [entry["verdict"] for entry in own_box.entries("verification")] == ["intact", "broken"]
    assert client.get("/health").status_code == 503
    events = client.get("/api/admin/sessions/aa/events")
    assert (events.status_code, events.json()["events"]) == (409, [])

    (own_box.state / "audit/head").unlink()
    for each in (client, serve()):
        verdict = each.post(VERIFY).raise_for_status().json()
        assert (verdict["status"], verdict["logged"]) == ("broken", False)
    assert samples(client)["log_readable",] == 0

    assert own_box.cli("audit", "archive").returncode == 0
    assert client.post(VERIFY).json()["logged"] is True
    assert client.get("/health").status_code == 200
    assert samples(client)["log_entries_total", "", "archive"] == 1


def test_a_pinned_key_shows_a_replaced_log(own_box, serve):
    AuditLog(own_box.outside).close()
    key = own_box.put("key.pem", own_box.cli("audit", "key", own_box.outside).stdout)
    assert "it was replaced" in serve("--key", key.name).post(VERIFY).json()["problem"]


def test_a_verification_that_never_ends_holds_up_neither_requests_nor_sigterm(own_box, serve):
    planted = own_box.put("anyio/__init__.py", "raise SystemExit('imported from the workspace')")
    client = serve(cwd=planted.parent.parent)
    assert client.post(VERIFY).json()["ok"]
    (worker,) = psutil.Process(client.process.pid).children()
    worker.send_signal(signal.SIGSTOP)
    before = psutil.Process(client.process.pid)
    with ThreadPoolExecutor(1) as pool:
        written = before.io_counters().write_chars
        stuck = pool.submit(client.post, VERIFY)
        wait_for(lambda: before.io_counters().write_chars > written, "the job to be handed over")
        assert [client.get(path).status_code for path in READS] == [200] * len(READS)
        assert not stuck.done()
        assert "Traceback" not in client.stop()
        assert (client.process.returncode, stuck.result().status_code) == (0, 503)
    wait_for(lambda: not is_alive(worker), "the worker's end")


def test_events_come_by_session_and_in_pages(own_box, serve):
    sessions = ("aa", "aab", "aa", "aa")
    write(own_box, *({"event": "row", "session": it, "n": n} for n, it in enumerate(sessions)))
    client, path = serve(), "/api/admin/sessions/aa/events"
    first = client.get(path, params={"limit": 2}).json()
    rest = client.get(path, params={"after": first["events"][-1]["seq"]}).json()
    assert (first["more"], rest["more"]) == (True, False)
    rows = own_box.entries("row")
    assert first["events"] + rest["events"] == [row for row in rows if row["session"] == "aa"]
    assert client.get("/api/admin/events?event=row").json()["events"] == rows
    assert client.get(f"{path}?status=denied").json()["events"] == []
    assert client.get("/api/admin/sessions/a/events").status_code == 404


def test_a_later_page_knows_whose_a_session_is(own_box):
    starts = [{"event": "session_start", "session": it, "user_id": f"u-{it}"} for it in "ab"]
    write(own_box, *starts, *({"event": "row", "session": it} for it in "ababa"))
    rows = own_box.entries("row")
    filters = reading.Filters(after=rows[0]["seq"], limit=1, user="u-a")
    page = reading.page(str(own_box.state), [], None, filters)
    assert (page.events, page.more, page.verdict.ok) == ([rows[2]], True, True)


def test_an_answer_counts_only_for_the_hash_that_it_names_and_only_once(own_box, serve):
    own_box.put("policy.yaml", "rules: [{command: touch, decision: ask}]")
    client = serve()
    for approved in (False, True):
        run = own_box.start(own_box.program, "run", "--policy", "policy.yaml", "--", "touch", "it")
        (asked,) = wait_for(lambda: client.get(APPROVALS).json()["approvals"], "the request")
        assert asked["arguments"]["argv"] == ["touch", "it"]
        assert samples(client)["approvals_pending",] == 1
        (live,) = client.get("/api/admin/sessions").json()["sessions"]
        assert live["session"] == asked["session"]

        path, answer = f"{APPROVALS}/{asked['id']}", {"action": asked["action"]}
        assert client.post(path, json={"action": "0" * 64, "approved": True}).status_code == 409
        assert client.post(path, json=answer).status_code == 400
        answer |= {"approved": approved, "reason": "seen"}
        assert client.post(path, json=answer).status_code == 200
        assert (run.wait(60) == 0) == (own_box.work / "it").exists() == approved
        assert client.post(path, json=answer).status_code == 404
        assert own_box.entries("approval")[-1].items() >= (answer | {"by": "admin API"}).items()


def test_bad_requests_get_json_errors(serve):
    client, answer = serve(), f"{APPROVALS}/0a"
    for status, method, path, content in (
        (404, "GET", "/none", None),
        (405, "GET", VERIFY, None),
        (400, "POST", VERIFY, '{"anchor": "x"}'),
        (400, "GET", "/api/admin/events?limit=0", None),
        (400, "GET", "/api/admin/events?sesion=a", None),
        (400, "POST", answer, b"\xff"),
        (400, "POST", answer, "[" * 10_000),
        (400, "POST", answer, '{"action": "a", "approved": "no"}'),
        (400, "POST", answer, '{"action": "a", "approved": false, "approved": true}'),
        (404, "POST", f"{APPROVALS}/%2e%2e", '{"action": "a", "approved": true}'),
        (413, "POST", answer, " " * 20_000),
        (413, "POST", answer, iter([b" " * 10_000] * 2)),
    ):
        response = client.request(method, path, content=content)
        assert (response.status_code, list(response.json())) == (status, ["error"]), path
    assert "Traceback" not in client.stop()


def test_metrics_read_each_entry_once_and_take_no_label_from_an_agent(own_box, serve):
    def ended(tool, status="ok"):
        return {"event": "tool_end", "tool": tool, "status": status, "duration_ms": 50}

    write(own_box, {"event": "old"}, ended("http.get"))
    client = serve()
    assert samples(client)["tool_calls_total", "http.get", "ok"] == 1

    # A scrape that began again at the start would stop at this change.
    change(own_box, b'"old"', b'"odd"')
    write(own_box, ended("http.get"), ended("mcp.invented"), ended(["x"], {"invented": 1}))
    write(own_box, *(ended(f"invented{n}", "denied") for n in range(100)), {"event": "invented"})
    found = samples(client)
    assert {key[1:]: value for key, value in found.items() if key[0] == "tool_calls_total"} == {
        ("http.get", "ok"): 2,
        ("mcp", "ok"): 1,
        ("denied", "other"): 100,
        ("other", "other"): 1,
    }
    buckets = [found["tool_duration_seconds_bucket", edge] for edge in ("0.025", "0.1", "+Inf")]
    assert buckets == [0, 104, 104]
    assert "invented" not in str(found)
    assert samples(client) == found


def test_each_event_of_the_logs_format_has_a_label_of_its_own():
    rows = (ROOT / "docs/log-format.md").read_text().split("\n\n")
    (table,) = (rows for rows in rows if "| `mcp_refusal`" in rows)
    cells = [row.split("|")[1] for row in table.splitlines()[2:]]
    assert set(re.findall(r"`(\w+)`", "".join(cells))) <= tally.EVENTS
