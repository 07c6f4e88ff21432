//! Takes samples of a lane's devices, from NVML or from its command probe.

use std::time::Duration;

use futures_util::future::join_all;
use shardwatch_gpu_probes::DeviceState;
use shardwatch_watchdog::clock::{self, Instant};

use crate::devices::{Prober, Roster, Watch};

const SHORTEST_REST: Duration = Duration::from_millis(50);
/// A command is left alone for so many times as long as it takes.
const REST_FACTOR: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Nvml(&'a Watch<'a>),
    Command(Prober<'a>, &'a Roster),
}

pub(crate) struct Sample {
    pub(super) began: Instant,
    /// A command's are numbered as the roster's devices. A source that is silent gives none.
    pub(super) states: Vec<DeviceState>,
    /// How long to wait before the next.
    pub rest: Duration,
}

impl Source<'_> {
    /// This ends within the deadline of the source.
    pub(crate) async fn sample_after(self, rest: Duration) -> Sample {
        clock::sleep(rest).await;
        match self {
            Self::Nvml(watch) => {
                let (began, states) = watch.next_states().await;
                let is_silent = states.is_empty();
                Sample {
                    began,
                    states,
                    rest: Duration::from_secs(is_silent.into()),
                }
            }
            Self::Command(prober, roster) => {
                let began = Instant::now();
                let ask = async |(index, id): (usize, &String)| {
                    let state = prober.ask_for_figures(id).await?;
                    Some(DeviceState { index, ..state })
                };
                let states = join_all(roster.ids.iter().enumerate().map(ask)).await;
                Sample {
                    began,
                    states: states.into_iter().flatten().collect(),
                    rest: SHORTEST_REST.max(began.elapsed() * REST_FACTOR),
                }
            }
        }
    }
}
