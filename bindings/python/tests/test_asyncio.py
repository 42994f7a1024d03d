import asyncio
import os
import pathlib

import pytest

import fencepost


async def until_listed(store, name, count):
    while len(await store.list_async(name)) != count:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_tasks_exclude_each_other_without_blocking_the_loop(store, name):
    lock, count = store.lock(name), [0]

    @lock
    async def add():
        seen = count[0]
        await asyncio.sleep(0.001)
        count[0] = seen + 1
        return fencepost.current_grant().token

    async def main():
        return await asyncio.gather(*(add() for _ in range(40)))

    # Twice, since a store outlives an event loop.
    tokens = asyncio.run(main()) + asyncio.run(main())
    assert count == [80] and len(set(tokens)) == 80


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_cancelling_leaves_the_queue_and_releases(store, name):
    async def hold():
        async with store.lock(name, ttl=3600):
            await asyncio.Event().wait()

    async def main():
        tasks = []
        for count in (1, 2):
            tasks.append(asyncio.create_task(hold()))
            await until_listed(store, name, count)
        for count in (1, 0):
            tasks[count].cancel()
            await asyncio.wait([tasks[count]])
            assert tasks[count].cancelled()
            await until_listed(store, name, count)

    asyncio.run(main())


def test_a_grant_that_comes_with_the_cancellation_is_given_up(store):
    async def main():
        for acquire in (
            store.lock("a", ttl=3600).acquire_async,
            lambda: store.acquire_detached_async("a", ttl=3600),
        ):
            task = asyncio.create_task(acquire())
            await asyncio.sleep(0)
            # The loop is blocked, so the task cannot take its grant.
            while not [one for one in store.list() if one.lease_left > 60]:
                pass
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
            await until_listed(store, "a", 0)

    asyncio.run(main())


def test_event_loops_leave_no_descriptors(store):
    asyncio.run(store.list_async())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        asyncio.run(store.list_async())
    assert len(os.listdir("/proc/self/fd")) < before + 10


def test_the_async_twins(url):
    async def main():
        store = await fencepost.open_async(url)
        election, fence = store.election("a"), fencepost.fence("out")
        await fence.probe_async()
        with pytest.raises(fencepost.Lost):
            async with election.campaign("me") as grant:
                await (await grant.enter_async("out")).write_async("one")
                pathlib.Path("in").write_text("two")
                await (await fence.resume_async(grant.sequencer)).copy_from_async("in")
                assert pathlib.Path("out").read_text() == "two"
                assert (await fence.marks_async())[0].token == grant.token
                assert (await election.leader_async()).value == "me"
                assert (await anext(aiter(election.observe()))).value == "me"
                assert await store.check_async(grant.sequencer)
                assert not await grant.wait_lost_async(0)
                await store.revoke_async("a")
        await fence.reset_async(await store.issuer_async(), "b")
        detached = await store.acquire_detached_async("b", ttl=60)
        await fence.enter_async(detached.sequencer)
        assert await fence.warnings_async() == []
        await store.renew_async(detached)
        await store.release_async(detached)
        await (await store.lock("b", wait=0).acquire_async()).release_async()

        @store.once("job", every="month")
        async def job():
            return 7

        assert [await job(), await job()] == [7, None]
        assert await store.job_history_async("job") == [await store.job_async("job")]
        assert await store.check_job_async("job") and await store.jobs_async()
        assert await store.clear_job_async("job")

    asyncio.run(main())
