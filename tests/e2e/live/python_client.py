"""Registers, watches and stops a job with python-nomad. Its one argument is the API's address."""

import sys
import time
from collections.abc import Callable
from typing import Any

import nomad
import requests

TIMEOUT_SECONDS = 60

JOB = """
job "snake" {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo note > local/note; echo hiss; exec sleep 600"]
      }
    }
  }
}
"""


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def main(address: str) -> None:
    session = requests.Session()
    session.trust_env = False
    client = nomad.Nomad(address=address, session=session, timeout=TIMEOUT_SECONDS)

    registered = client.job.register_job("snake", {"Job": client.jobs.parse(JOB, canonicalize=True)})
    stream, _, batches = client.event.stream.get_stream(index=registered["Index"], topic="Allocation:snake")
    stream.daemon = True
    stream.start()

    def watch_for(status: str) -> dict[str, Any]:
        while True:
            for event in batches.get(timeout=TIMEOUT_SECONDS)["Events"]:
                alloc: dict[str, Any] = event["Payload"]["Allocation"]
                if alloc["ClientStatus"] == status:
                    return alloc

    alloc = watch_for("running")
    assert client.evaluation.get_evaluation(registered["EvalID"])["Status"] == "complete"
    assert [job["ID"] for job in client.jobs.get_jobs(filter_='Status == "running"')] == ["snake"]
    assert client.search.search("sn", "jobs")["Matches"] == {"jobs": ["snake"]}

    until(lambda: client.client.stream_logs.stream(alloc["ID"], "t", "stdout", plain=True) == "hiss\n")
    assert [entry["Name"] for entry in client.client.ls.list_files(alloc["ID"], "t/local")] == ["note"]
    assert client.client.cat.read_file(alloc["ID"], "t/local/note") == "note\n"
    assert list(client.client.allocation.read_allocation_stats(alloc["ID"])["Tasks"]) == ["t"]
    assert client.client.stats.read_stats(alloc["NodeID"])["Memory"]["Total"] > 0

    client.job.deregister_job("snake", purge=False)
    assert watch_for("complete")["ID"] == alloc["ID"]
    assert client.job.get_job("snake")["Status"] == "dead"
    print("all is well")


if __name__ == "__main__":
    main(sys.argv[1])
