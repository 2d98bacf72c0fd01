//! `exclusive.lua` and `vote_alone.lua` only save time: each script does the same without its short way.

use fastrand::Rng;
use lock_tests::server::Redis;
use redis::{Script, ScriptInvocation};

macro_rules! lua {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!(
            "../../../lock-runtime/src/stores/redis/lua/", $file, ".lua"
        ))),+)
    };
}

/// Sends random requests for one lock to the script made of these parts, with and without its short
/// way. `finish` is given the time, and adds the arguments that follow the holder.
fn compare([start, short, rest]: [&str; 3], finish: impl Fn(&mut ScriptInvocation, &mut Rng, u64)) {
    let skipped = short.replace("\nwhile ", "\nwhile false and ");
    assert_ne!(skipped, short);
    let script = Script::new(&format!(
        "local is_early\n\
         local function short(KEYS, ARGV, redis)\n\
         {start} is_early = true\n{short} is_early = false\n{rest} end\n\
         local function long(KEYS, ARGV, redis)\n\
         {start}{skipped}{rest} end\n{}",
        include_str!("short_way.lua")
    ));
    let redis = Redis::start(&[]);
    let (mut connection, mut random) = (redis.connection(), Rng::with_seed(1));
    let (mut now, mut early) = (1_000_000, 0);
    for step in 0..8000 {
        if random.u8(..15) == 0 {
            redis.command::<()>(&["FLUSHALL"]);
        }
        // Now and then enough time passes for the waiters to count as dead.
        now += random.choice([1, 1, 1, 100, 100, 1500, 2500]).unwrap();
        let client = random.choice(["c", "d"]).unwrap().repeat(32);
        let mut call = script.arg((now, 1, client, "wake:", "7@host"));
        finish(&mut call, &mut random, now);
        let (short, long, is_early): (String, String, u32) = call.invoke(&mut connection).unwrap();
        assert_eq!(short, long, "step {step}");
        early += is_early;
    }
    assert!(early > 100, "the short way served only {early} requests");
}

fn any_owner(random: &mut Rng) -> &'static str {
    let owners = ["1", "1", "1", "2", "3.s", "3.s", "3.s", "4.l2w1"];
    random.choice(owners).unwrap()
}

#[test]
fn the_short_way_of_the_exchange_changes_no_outcome() {
    let start = lua!("header", "uncontended", "format", "queue");
    let rest = lua!("entries", "admission", "release", "acquire", "contended");
    compare([start, lua!("exclusive"), rest], |call, random, _| {
        let (is_release, rarely) = (random.u8(..5) < 2, random.u8(..12) == 0);
        call.arg((u8::from(is_release), 1, any_owner(random)));
        if is_release {
            call.arg(if rarely { 900 } else { 0 });
        } else {
            call.arg((30_000, u8::from(!rarely)));
        }
    });
}

#[test]
fn the_short_way_of_a_vote_changes_no_outcome() {
    let start = lua!("header", "format", "queue");
    let rest = lua!("entries", "admission", "vote");
    compare([start, lua!("vote_alone"), rest], |call, random, now| {
        call.arg((0, 0, any_owner(random)));
        // Some tokens are below the offer, and half of the requests queue.
        let token = 1000 * (now - random.choice([0, 0, 50]).unwrap());
        let queues = u8::from(random.bool());
        match random.u8(..10) {
            0..4 => call.arg(("reserve", queues, 0, 0)),
            4..7 => call.arg(("confirm", 30_000, token, 2)),
            7 => call.arg(("withdraw", queues, 0, 0)),
            _ => call.arg(("restore", 0, token, token)),
        };
    });
}
