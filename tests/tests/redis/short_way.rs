//! `exclusive.lua` only saves time: the exchange does the same without it.

use lock_tests::server::Redis;

macro_rules! lua {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!(
            "../../../lock-runtime/src/store/redis/lua/", $file, ".lua"
        ))),+)
    };
}

fn both_ways() -> redis::Script {
    let start = lua!("header", "uncontended", "format", "queue");
    let short = lua!("exclusive");
    let rest = lua!("entries", "admission", "release", "acquire", "contended");
    let compare = include_str!("short_way.lua");
    redis::Script::new(&format!(
        "local is_early\n\
         local function short(KEYS, ARGV, redis)\n\
         {start} is_early = true\n{short} is_early = false\n{rest} end\n\
         local function long(KEYS, ARGV, redis)\n{start} local served = 0\n{rest} end\n\
         {compare}"
    ))
}

#[test]
fn the_short_way_for_exclusive_owners_changes_no_outcome() {
    let redis = Redis::start(&[]);
    let (script, mut connection) = (both_ways(), redis.connection());
    let (mut random, mut now, mut early) = (fastrand::Rng::with_seed(1), 1_000_000, 0);
    for step in 0..4000 {
        if step % 50 == 0 {
            redis.command::<()>(&["FLUSHALL"]);
        }
        // Now and then enough time passes for the waiters to count as dead.
        now += random.choice([1, 1, 1, 100, 100, 1500]).unwrap();
        let client = random.choice(["c", "d"]).unwrap().repeat(32);
        let owner = random.choice(["1", "1", "1", "2", "2", "3.s", "4.l2w1"]);
        let is_release = random.u8(..5) < 2;
        let rarely = random.u8(..12) == 0;

        let mut call = script.arg((now, 1, &client, "wake:", "7@host"));
        call.arg((u8::from(is_release), 1, owner));
        match is_release {
            true => call.arg(if rarely { 900 } else { 0 }),
            false => call.arg((30_000, u8::from(!rarely))),
        };
        let (short, long, is_early): (String, String, u32) = call.invoke(&mut connection).unwrap();
        assert_eq!(short, long, "step {step}");
        early += is_early;
    }
    assert!(early > 400, "the short way served only {early} requests");
}
