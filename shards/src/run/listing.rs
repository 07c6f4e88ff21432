//! Has a followed line list its units, and run none of them.

use anyhow::{Result, bail, ensure};
use shardwatch_reports::record::Record;
use shardwatch_reports::timings::Timings;
use shardwatch_runners::{LineKind, Scope, UnitId};
use shardwatch_watchdog::Host;

use crate::follow::{Cut, Narrowing, WHOLE_LINE};
use crate::lane::config::Lane;
use crate::lane::selection::Pick;
use crate::plan::Shard;
use crate::supervise::{LaneRun, Update, get_ready, run_and_diagnose};

/// The line is started as a shard is, with no test picked. So its own filters and hooks decide.
pub(super) fn units_of_line(host: &Host, lane: &Lane) -> Result<Vec<UnitId>> {
    ensure!(
        lane.line_kind() != LineKind::Script,
        "a script's tests are known only once all its steps run; give the harness's own line"
    );
    let cut = Cut {
        shard: Shard {
            number: 1,
            count: 1,
        },
        timings: Timings::default(),
    };
    let run = LaneRun {
        scope: Scope::Shard,
        narrowing: Narrowing {
            cut: Some(cut),
            ..Narrowing::default()
        },
        ..LaneRun::trial(host, lane, &[], &[], lane.deadline(host))
    };
    let mut units = Vec::new();
    let mut trouble = None;
    let mut observer = |update: Update<'_>| {
        match update {
            Update::Planned(shards) => {
                let listed = shards.iter().flatten();
                units.extend(listed.map(|unit| UnitId::from(unit.as_str())));
            }
            Update::Finished { finished, .. } | Update::Record(Record::Finished(finished))
                if finished.outcome.is_red() =>
            {
                trouble.get_or_insert(format!("{}: {}", finished.id(), finished.message));
            }
            _ => {}
        }
        Ok(())
    };
    let stopped_by = run.block_on(async {
        match get_ready(&run, &[Pick::whole(WHOLE_LINE)], &mut observer).await? {
            Some(ready) => run_and_diagnose(&run, &ready, Vec::new(), None, &mut observer).await,
            None => Ok(run.stop.get()),
        }
    })?;
    if let Some(trouble) = trouble.or(stopped_by.map(|reason| reason.text.to_string())) {
        bail!("the line could not list its tests: {trouble}");
    }
    units.sort();
    units.dedup();
    Ok(units)
}
