//! The shortest ways from a variable to all that it reaches. No walk recurses, since a graph can be
//! millions of nodes deep.

use std::fmt::Write;

use oomph_memory::units::format_size;
use rustc_hash::FxHashMap;

use crate::analysis::holdings::{Holdings, Link, ObjectId, ObjectKind};
use crate::analysis::leak_kind::LeakKind;
use crate::words::lines::place;

/// A thing that a walk has reached.
pub(crate) struct Visit<'a> {
    pub(crate) id: ObjectId,
    /// The position of the visit before it, and how that holds it.
    pub(super) from: Option<(usize, &'a Link)>,
    /// The first tensor on the way to it.
    pub(super) held: Option<ObjectId>,
    /// Whether only a graph leads to it.
    pub(crate) is_in_graph: bool,
    /// The way in which it is kept.
    pub(crate) kind: LeakKind,
}

/// All that some things reach, each once and after its owner. What needs no graph comes first.
pub(crate) struct Walk<'a> {
    holdings: &'a Holdings,
    pub(crate) visits: Vec<Visit<'a>>,
    /// For each storage, the bytes of the held tensors that look at it.
    in_view: FxHashMap<ObjectId, u64>,
}

/// Walks from one variable after another, at a cost that follows what each reaches.
pub(crate) struct Walker<'a> {
    holdings: &'a Holdings,
    /// The last walk that reached each thing, counted from 1.
    reached_by: Vec<u32>,
    walks: u32,
}

impl<'a> Walker<'a> {
    pub(crate) fn new(holdings: &'a Holdings) -> Self {
        Self { holdings, reached_by: vec![0; holdings.things.len()], walks: 0 }
    }

    pub(crate) fn walk(&mut self, starts: &[ObjectId]) -> Walk<'a> {
        self.walks += 1;
        let (holdings, mut visits) = (self.holdings, Vec::new());
        let mut visit = |visits: &mut Vec<Visit<'a>>, id: ObjectId, from, is_in_graph| {
            if std::mem::replace(&mut self.reached_by[id.index()], self.walks) != self.walks {
                let from: Option<(usize, &Link)> = from;
                let itself = matches!(holdings[id].what, ObjectKind::Tensor(_)).then_some(id);
                let held = from.and_then(|from| visits[from.0].held).or(itself);
                visits.push(Visit { id, from, held, is_in_graph, kind: LeakKind::HostHeap });
            }
        };
        starts.iter().for_each(|&start| visit(&mut visits, start, None, false));
        for is_in_graph in [false, true] {
            let mut next = 0;
            while let Some(id) = visits.get(next).map(|visit| visit.id) {
                for (link, part) in holdings.parts(id) {
                    if is_in_graph || *link != Link::Graph {
                        visit(&mut visits, part, Some((next, link)), is_in_graph);
                    }
                }
                next += 1;
            }
        }
        let mut in_view = FxHashMap::default();
        for visit in visits.iter().filter(|visit| visit.held == Some(visit.id)) {
            if let (&ObjectKind::Tensor(bytes), Some(storage)) =
                (&holdings[visit.id].what, holdings.storage(visit.id))
            {
                *in_view.entry(storage).or_default() += bytes;
            }
        }
        let mut walk = Walk { holdings, visits, in_view };
        for at in 0..walk.visits.len() {
            let Visit { id, from, held, .. } = walk.visits[at];
            walk.visits[at].kind = match from {
                _ if held == Some(id) => walk.kind_of_held(id),
                Some((owner, _)) => walk.visits[owner].kind,
                None => LeakKind::HostHeap,
            };
        }
        walk
    }
}

/// A view has to leave out more than a block's rounding to be worth a word.
const LEAST_PINNED: u64 = 512;

impl Walk<'_> {
    fn kind_of_held(&self, tensor: ObjectId) -> LeakKind {
        match self.holdings.part(tensor, &Link::Graph) {
            Some(_) => LeakKind::Graph,
            None if self.pins(tensor).is_some() => LeakKind::View,
            None => LeakKind::Collection,
        }
    }

    /// The bytes that are looked at, if a tensor's storage is more than twice as large.
    fn pins(&self, tensor: ObjectId) -> Option<u64> {
        let storage = self.holdings.storage(tensor)?;
        let (block, _) = self.holdings.block(storage)?;
        let seen = *self.in_view.get(&storage)?;
        (block.requested_size > 2 * seen + LEAST_PINNED).then_some(seen)
    }

    /// The way to the thing at a position, such as `losses[3] → graph → saved by conv2d at …`.
    pub(crate) fn path(&self, variable: &str, position: usize) -> String {
        let back = |&at: &usize| self.visits[at].from.map(|from| from.0);
        let way = Vec::from_iter(std::iter::successors(Some(position), back));
        let (mut path, mut is_past_tensor, mut is_in_graph) = (variable.to_owned(), false, false);
        for visit in way.into_iter().rev().map(|at| &self.visits[at]) {
            let Some((from, link)) = visit.from else { continue };
            let owner = &self.holdings[self.visits[from].id].what;
            is_past_tensor |= matches!(owner, ObjectKind::Tensor(_));
            _ = match (link, owner, &self.holdings[visit.id].what) {
                (Link::Field(name), ..) if !is_past_tensor => write!(path, ".{name}"),
                (Link::Index(index), ..) => write!(path, "[{index}]"),
                (Link::Key(key), ..) => write!(path, "[{key}]"),
                (Link::Gradient, ..) => write!(path, " → gradient"),
                (Link::Graph, _, what) if !std::mem::replace(&mut is_in_graph, true) => {
                    let is_retained =
                        matches!(what, ObjectKind::Operation { is_retained: true, .. });
                    write!(path, " → {}graph", if is_retained { "retained " } else { "" })
                }
                (Link::Saved, ObjectKind::Operation { name, site, .. }, _) => {
                    write!(path, " → saved by `{name}` at {}", place(site.as_ref()))
                }
                (_, _, ObjectKind::Block(block, _)) if !is_in_graph => {
                    match visit.held.and_then(|held| self.pins(held)) {
                        Some(seen) => {
                            let (seen, whole) = (format_size(seen), block.origin.tensor());
                            write!(path, " → view of {seen} in {whole}")
                        }
                        None => Ok(()),
                    }
                }
                _ => Ok(()),
            };
        }
        path
    }
}
