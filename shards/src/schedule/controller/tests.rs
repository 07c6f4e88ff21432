use super::*;
use crate::lane::config;

fn lane() -> Lane {
    let text = "[lanes.gpu]\ninclude = ['a']\ntest-timeout = '10s'";
    let lanes = config::parse(text, "project".into(), config::FILE);
    lanes.unwrap().remove(0)
}

fn at(seconds: u64) -> Instant {
    Instant::default() + Duration::from_secs(seconds)
}

/// When and how a controller that says nothing is ended, if that is within a minute.
fn silent_end(status_at: impl Fn(u64) -> ControllerStatus) -> Option<(u64, String)> {
    let lane = lane();
    let mut policy = ControllerPolicy::new(&lane, "(session)", at(0));
    policy.take_start(at(0));
    for second in 1..60 {
        let reply = Reply::Deadline {
            crash_ends_by: None,
        };
        let effects = policy.take_reply(at(second), reply, status_at(second));
        if let Some(ControllerEffect::End(ControllerEnd::Trouble(kind))) = effects.first() {
            let name = format!("{kind:?}").split('(').next()?.to_owned();
            return Some((second, name));
        }
    }
    None
}

#[test]
fn its_time_runs_only_while_it_has_work_and_it_is_hurried_only_after_the_tests() {
    const NEVER: u64 = u64::MAX;
    // The seconds from which it is busy, the run must hurry, and the tests have ended.
    for (busy, hurry, ended, wanted) in [
        (NEVER, NEVER, NEVER, None),
        (0, NEVER, NEVER, Some((10, "Hang"))),
        (21, NEVER, NEVER, Some((30, "Hang"))),
        (NEVER, 5, NEVER, None),
        (NEVER, 5, 20, Some((22, "Stopped"))),
        (NEVER, 30, 20, Some((32, "Stopped"))),
    ] {
        let end = silent_end(|second| ControllerStatus {
            is_busy: second >= busy,
            tests_have_ended: second >= ended,
            reason_to_hurry: (second >= hurry).then(|| Reason::plain("cancelled")),
        });
        let end = end.as_ref().map(|(second, name)| (*second, name.as_str()));
        assert_eq!(end, wanted, "{:?}", (busy, hurry, ended));
    }
}

#[test]
fn false_starts_are_bounded_and_reported_unless_the_workers_tell_of_them() {
    let lane = lane();
    for (lane_is_green, a_worker_has_started, is_reported) in [
        (true, false, true),
        (false, true, true),
        (false, false, false),
    ] {
        let mut policy = ControllerPolicy::new(&lane, "(session)", at(0));
        let last_try = (1..60).find(|second| !policy.take_false_start(at(*second), "full", false));
        assert_eq!(last_try, Some(6));
        let effect = policy.take_end_of_run(at(9), lane_is_green, a_worker_has_started);
        assert_eq!(effect.is_some(), is_reported);
    }
    let mut hurried = ControllerPolicy::new(&lane, "(session)", at(0));
    assert!(!hurried.take_false_start(at(1), "full", true));
}
