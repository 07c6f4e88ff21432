//! Finds a smallest set that reproduces an ending. It only asks questions: it runs nothing and
//! knows no files.
//!
//! Sets are sorted lists of numbers, and their order is the order of running.

use std::collections::HashMap;

/// How much longer a hang that cannot be seen into must last before it is believed.
const BLACK_BOX_TIME_FACTOR: u32 = 3;
/// One file is blamed only if one of this many others, alone, is fine.
const CONTROLS: usize = 3;

/// What one run of a set showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seen {
    Clean,
    /// The same kind of ending in another place.
    Elsewhere,
    /// A hang in a file that runs beside the suspect, which counts as the same ending.
    Beside,
    Same,
}

impl Seen {
    pub(super) fn reproduces(self) -> bool {
        matches!(self, Self::Beside | Self::Same)
    }
}

/// Runs a set with its time limit multiplied by `stretch`. About `left` more will be asked for.
/// `None` ends the search.
pub(super) type Oracle<'a> = dyn FnMut(&[usize], u32, usize) -> Option<Seen> + 'a;

#[derive(Clone, Default)]
pub(super) struct Question {
    /// Where the ending was seen, if it has a place.
    pub suspect: Option<usize>,
    /// Ever larger sets of those that may be needed as well, likeliest first.
    pub tiers: Vec<Vec<usize>>,
    /// The set that has just been seen to reproduce, if one has.
    pub known_to_reproduce: Option<Vec<usize>>,
    /// Everything that can serve as a control.
    pub others: Vec<usize>,
    /// A hang is known only by the time a whole run takes.
    pub is_black_box: bool,
    pub tries: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Conclusion {
    Found(Vec<usize>),
    NeverCameBack,
    OnlySlow,
    WhateverTheFiles,
    /// The set reproduces, and there is nothing to compare it with.
    NoControl(Vec<usize>),
    /// With the smallest set that was seen to reproduce.
    Halted(Option<Vec<usize>>),
}

pub(super) fn find_files(question: &Question, oracle: &mut Oracle<'_>) -> Conclusion {
    let mut search = Search::new(question, oracle);
    search
        .solve()
        .map_or_else(|conclusion| conclusion, Conclusion::Found)
}

/// Reduces `all`, which reproduces, keeping `suspect`. Here the empty set means something: files
/// imported and no test run.
pub(super) fn find_tests(
    all: Vec<usize>,
    suspect: Option<usize>,
    tries: usize,
    oracle: &mut Oracle<'_>,
) -> Option<Vec<usize>> {
    let question = Question {
        suspect,
        tries,
        ..Question::default()
    };
    let mut search = Search::new(&question, oracle);
    search.known.insert(
        all.clone(),
        Known {
            seen: Seen::Same,
            stretch: 1,
        },
    );
    search.left = 0;
    let required = Vec::from_iter(suspect);
    let mut narrow = || match search.ask(&required, 1)?.reproduces() {
        true => Ok(required.clone()),
        false => search
            .shrink(&required, without(&all, &required))
            .and_then(|set| search.trim(set, &required)),
    };
    narrow().ok()
}

#[derive(Clone, Copy)]
struct Known {
    seen: Seen,
    /// 0 for the run in which the ending was first seen, which proves nothing about its coming
    /// back.
    stretch: u32,
}

struct Search<'a, 'b> {
    question: &'a Question,
    oracle: &'a mut Oracle<'b>,
    known: HashMap<Vec<usize>, Known>,
    best: Option<Vec<usize>>,
    /// Raised once if the suite is so slow that parts of it pass for hangs.
    stretch: u32,
    left: usize,
}

type Step<T> = Result<T, Conclusion>;

impl<'a, 'b> Search<'a, 'b> {
    fn new(question: &'a Question, oracle: &'a mut Oracle<'b>) -> Self {
        let known = question
            .known_to_reproduce
            .iter()
            .map(|set| {
                (
                    set.clone(),
                    Known {
                        seen: Seen::Same,
                        stretch: 0,
                    },
                )
            })
            .collect();
        Self {
            question,
            oracle,
            known,
            best: question.known_to_reproduce.clone(),
            stretch: 1,
            left: 2,
        }
    }

    fn solve(&mut self) -> Step<Vec<usize>> {
        let required = Vec::from_iter(self.question.suspect);
        let mut excluded = Vec::new();
        loop {
            let set = match self
                .reduce(&required, &excluded)
                .and_then(|set| self.trim(set, &[]))
            {
                Err(Conclusion::OnlySlow) if self.stretch == 1 => {
                    self.stretch = BLACK_BOX_TIME_FACTOR;
                    continue;
                }
                set => set?,
            };
            // A neighbour that also hangs without the suspect is a second fault, not a part of this
            // one.
            let neighbours = without(&set, &required);
            if self.ask(&set, 1)? == Seen::Beside
                && !neighbours.is_empty()
                && self.ask(&neighbours, 1)? == Seen::Elsewhere
            {
                excluded.extend(neighbours);
                excluded.sort_unstable();
                continue;
            }
            return if set.len() == 1 {
                self.control(set)
            } else {
                Ok(set)
            };
        }
    }

    fn reduce(&mut self, required: &[usize], excluded: &[usize]) -> Step<Vec<usize>> {
        if !required.is_empty() && self.ask(required, 1)?.reproduces() {
            return Ok(required.to_vec());
        }
        for tier in &self.question.tiers {
            let pool = without(&without(tier, excluded), required);
            self.left = halvings(pool.len()) + 2;
            let stretch = if self.stretch == 1 { 0 } else { self.stretch };
            if !pool.is_empty() && self.ask(&joined(required, &pool), stretch)?.reproduces() {
                return self.shrink(required, pool);
            }
        }
        Err(self.vanished())
    }

    /// `required` and `pool` together reproduce, and `required` alone does not.
    fn shrink(&mut self, required: &[usize], pool: Vec<usize>) -> Step<Vec<usize>> {
        // Hanging trials are the cost, so when one half is clean the other is assumed.
        let mut assumed = &pool[..];
        let mut proven = &pool[..];
        while assumed.len() > 1 {
            self.left = halvings(assumed.len()) + 1;
            let (first, second) = assumed.split_at(assumed.len() / 2);
            (assumed, proven) = if self.reproduces(&joined(required, first))? {
                (first, first)
            } else {
                (second, proven)
            };
        }
        self.left = 1;
        if self.confirm(&joined(required, assumed))? {
            return Ok(joined(required, assumed));
        }
        self.left = 2 * halvings(proven.len()) + 3;
        if !self.confirm(&joined(required, proven))? {
            return Err(self.vanished());
        }
        // Several are needed. The shortest prefix that reproduces ends in one of them, and the rest
        // come before it.
        let mut needed = required.to_vec();
        let mut rest = proven;
        while !rest.is_empty() && (rest.len() == proven.len() || !self.reproduces(&needed)?) {
            let mut clean = 0;
            let mut enough = rest.len();
            while enough - clean > 1 {
                self.left = halvings(enough - clean) + needed.len() + 2;
                let middle = clean.midpoint(enough);
                if self.reproduces(&joined(&needed, &rest[..middle]))? {
                    enough = middle
                } else {
                    clean = middle
                }
            }
            needed = joined(&needed, &rest[enough - 1..enough]);
            rest = &rest[..enough - 1];
        }
        Ok(needed)
    }

    /// The controls: the set reproduces, and does not with any one removed, apart from those in
    /// `kept`.
    fn trim(&mut self, mut set: Vec<usize>, kept: &[usize]) -> Step<Vec<usize>> {
        'smaller: loop {
            if !self.confirm(&set)? {
                return Err(self.vanished());
            }
            let removable = without(&set, kept);
            if set.len() <= 1 {
                return Ok(set);
            }
            for (done, member) in removable.iter().enumerate() {
                self.left = removable.len() - done - 1;
                let smaller = without(&set, &[*member]);
                if self.reproduces(&smaller)? && self.confirm(&smaller)? {
                    set = smaller;
                    continue 'smaller;
                }
            }
            return Ok(set);
        }
    }

    /// The control for one file: another file alone is fine. An empty set would mean the whole
    /// suite to most commands.
    fn control(&mut self, set: Vec<usize>) -> Step<Vec<usize>> {
        let others = without(&self.question.others, &set);
        let clean = self
            .known
            .iter()
            .filter(|(_, known)| known.seen == Seen::Clean);
        let cleared = clean
            .map(|(members, _)| (members.len(), members[0]))
            .filter(|(_, first)| *first != set[0])
            .min();
        let spread = [0, others.len() / 2, others.len().saturating_sub(1)]
            .into_iter()
            .filter_map(|at| others.get(at).copied());
        self.left = 0;
        for other in cleared
            .map(|(_, first)| first)
            .into_iter()
            .chain(spread)
            .take(CONTROLS)
        {
            if self.ask(&[other], self.stretch)? == Seen::Clean {
                return Ok(set);
            }
        }
        Err(if others.is_empty() {
            Conclusion::NoControl(set)
        } else {
            Conclusion::WhateverTheFiles
        })
    }

    fn vanished(&self) -> Conclusion {
        // A set that outlasted the short limit in the search itself, and not the long one.
        let was_slow = self.stretch > 1
            || self
                .best
                .as_ref()
                .is_some_and(|best| self.known[best].seen == Seen::Clean);
        if self.question.is_black_box && was_slow {
            Conclusion::OnlySlow
        } else {
            Conclusion::NeverCameBack
        }
    }

    fn reproduces(&mut self, set: &[usize]) -> Step<bool> {
        Ok(self.ask(set, self.stretch)?.reproduces())
    }

    fn confirm(&mut self, set: &[usize]) -> Step<bool> {
        Ok(self
            .ask(
                set,
                if self.question.is_black_box {
                    self.stretch * BLACK_BOX_TIME_FACTOR
                } else {
                    1
                },
            )?
            .reproduces())
    }

    /// Runs a set unless the answer at this `stretch` is already known. It is clean only if it is
    /// so in every try.
    fn ask(&mut self, set: &[usize], stretch: u32) -> Step<Seen> {
        if let Some(known) = self
            .known
            .get(set)
            .filter(|known| !known.seen.reproduces() || known.stretch >= stretch)
        {
            return Ok(known.seen);
        }
        let stretch = stretch.max(1);
        let mut seen = Seen::Clean;
        for _ in 0..self.question.tries {
            match (self.oracle)(set, stretch, self.left)
                .ok_or_else(|| Conclusion::Halted(self.best.clone()))?
            {
                Seen::Clean => {}
                other => seen = other,
            }
            if seen.reproduces() {
                break;
            }
        }
        if seen.reproduces() && self.best.as_ref().is_none_or(|best| set.len() < best.len()) {
            self.best = Some(set.to_vec());
        }
        self.known.insert(set.to_vec(), Known { seen, stretch });
        Ok(seen)
    }
}

fn halvings(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

pub(super) fn joined(first: &[usize], second: &[usize]) -> Vec<usize> {
    let mut set = [first, second].concat();
    set.sort_unstable();
    set
}

pub(super) fn without(set: &[usize], removed: &[usize]) -> Vec<usize> {
    set.iter()
        .copied()
        .filter(|member| removed.binary_search(member).is_err())
        .collect()
}
