//! A message's verdict in plain words, with what helps in PyTorch's terms.

use super::{Explanation, Judged, Message, Sign};
use crate::report::svg::{COLOURS, INK, RED, Svg};
use crate::report::{Document, Report, Table, Verdict};
use crate::units::{counted, format_size};

const TEXT_CELLS: f64 = 72.0;
const BAR_WIDTH: f64 = 756.0;
const OTHER_ROWS: usize = 8;

pub(in crate::report) const RECORD: &str = r#"    torch.cuda.memory._record_memory_history(max_entries=100_000)
    try:
        train()
    finally:
        torch.cuda.memory._dump_snapshot("snapshot.pickle")"#;

const PROBE: &str = r#"    import psutil  # pip install psutil
    me = psutil.Process()
    for step, batch in enumerate(loader):  # at first with no model, then with it
        workers = sum(child.memory_full_info().uss for child in me.children())
        print(step, me.memory_info().rss >> 20, "MiB, and", workers >> 20, "MiB in workers")"#;

/// The sizes of figures that the verdict has already found.
fn sizes<const N: usize>(figures: [Option<u64>; N]) -> [String; N] {
    figures.map(|bytes| format_size(bytes.unwrap_or(0)))
}

pub(in crate::report) fn with_advice(
    document: Document,
    helps: &[&str],
    useless: &str,
) -> Document {
    let mut list = Table::new(&["What helps"]);
    helps.iter().for_each(|help| list.row([(*help).to_owned()]));
    document.table(list).paragraph(format!("No help: {useless}"))
}

impl Message {
    fn is_on_host(&self) -> bool {
        matches!(self.framework, Some("pytorch-cpu" | "numpy"))
            || self.sign.is_some_and(|sign| sign != Sign::Exabyte)
    }

    /// Whether PyTorch's caching allocator wrote it, or may have.
    fn can_record(&self) -> bool {
        !self.is_on_host() && matches!(self.framework, None | Some("pytorch-cuda" | "pytorch-hip"))
    }

    fn cause(&self, verdict: Verdict) -> String {
        let Self { requested, capacity, allocated, reserved_unallocated, free, allowed, .. } =
            *self;
        let [asked, all, held, cached, free, allowed, outside] = sizes([
            requested,
            capacity,
            allocated,
            reserved_unallocated,
            free,
            allowed,
            self.outside(),
        ]);
        match (verdict, self.sign) {
            (_, Some(Sign::Exabyte)) => "One request is for more than an exabyte, so a size is wrong: negative, overflowed or never set.".into(),
            (_, Some(Sign::Killed)) => "The system killed the process, most likely because the host's RAM ran out. That is not the GPU's memory.".into(),
            (_, Some(Sign::WorkerDied)) => "A data loader's worker died, most likely because the host's RAM ran out. That is not the GPU's memory.".into(),
            (_, Some(Sign::SharedMemory)) => "The data loader's workers ran out of the host's shared memory. That is not the GPU's memory.".into(),
            (Verdict::RequestExceedsCard, _) => format!("One tensor of {asked} is larger than the whole card, which has {all}."),
            (Verdict::Limit, _) => format!("A memory fraction allows this process only {allowed} of the card's {all}, and that is used up."),
            (Verdict::Fragmentation, _) => format!("The cache is fragmented: it has {cached}, but in pieces, and none holds {asked}."),
            (Verdict::OtherProcesses, _) => format!("{outside} of the card's {all} is held outside PyTorch's allocator, by other processes or libraries."),
            (Verdict::LiveTensors, _) => format!("Live tensors fill the card: they hold {held} of {all}, and {asked} more does not fit."),
            _ if self.is_on_host() => format!("The host refused a tensor of {asked}. The message does not say what else it held."),
            _ if self.free > self.requested && requested.is_some() => format!(
                "The figures do not explain this: {free} was free, and the request was for {asked}. Look for a memory fraction that this version does not print, or a process that has ended since."
            ),
            _ if requested.is_some() => format!("The message says too little to tell the cause of this request for {asked} failing."),
            _ => "The message has no figures, so it cannot tell the cause.".into(),
        }
    }

    /// What helps, and what does not.
    fn advice(&self, verdict: Verdict) -> (&'static [&'static str], &'static str) {
        match verdict {
            _ if self.sign == Some(Sign::SharedMemory) => (
                &[
                    "Give the container more of it: docker run --shm-size=8g, or --ipc=host.",
                    "Lower num_workers or prefetch_factor.",
                ],
                "a larger GPU, or `torch.cuda.empty_cache()`.",
            ),
            _ if self.is_on_host() => (
                &[
                    "Keep paths in the data set, and open each file in __getitem__.",
                    "Keep large lists in a NumPy array, since each worker ends up with a copy of a Python list.",
                    "Lower num_workers, or raise the memory limit of the job or the container.",
                ],
                "a larger GPU, or `torch.cuda.empty_cache()`.",
            ),
            Verdict::RequestExceedsCard => (
                &[
                    "Print the shapes at the failing line. Look for a broadcast such as [n, 1] with [n], or for one huge sample.",
                    "If the size is meant, work in chunks. For attention, use scaled_dot_product_attention.",
                ],
                "freeing other tensors, `torch.cuda.empty_cache()`, or any allocator setting.",
            ),
            Verdict::Limit => (
                &[
                    "Raise or remove set_per_process_memory_fraction, which may also be in PYTORCH_CUDA_ALLOC_CONF.",
                ],
                "`torch.cuda.empty_cache()`, or ending other processes.",
            ),
            Verdict::Fragmentation => (
                &[
                    "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True before Python starts.",
                    "Keep shapes the same from step to step, or run the largest batch first.",
                ],
                "`torch.cuda.empty_cache()` at the failure. PyTorch has tried that, and live tensors pin these pieces.",
            ),
            Verdict::OtherProcesses => (
                &[
                    "Run nvidia-smi, and end what you do not need, such as old notebook kernels.",
                    "Choose another card with CUDA_VISIBLE_DEVICES.",
                    "If this process also uses TensorFlow or JAX, keep it from taking the card at its start.",
                ],
                "`torch.cuda.empty_cache()` in this process, or any allocator setting.",
            ),
            Verdict::Growth => (
                &[
                    "Find what keeps these tensors, such as a list or a running sum. Keep loss.item() or x.detach().cpu().",
                    "Evaluate under torch.no_grad(), and detach a state that is carried from step to step.",
                ],
                "a smaller batch or a larger card, which only put the failure off, or `torch.cuda.empty_cache()`.",
            ),
            Verdict::LiveTensors => (
                &[
                    "If earlier steps ran, something is kept: log loss.item(), and evaluate under torch.no_grad().",
                    "If the first steps fail, split the batch and accumulate gradients.",
                    "torch.autocast and torch.utils.checkpoint shrink activations, and fused=True an optimizer's step.",
                ],
                "`torch.cuda.empty_cache()`, which frees no live tensor. Allocator settings can only win back what is cached.",
            ),
            _ => (&[], ""),
        }
    }

    pub(in crate::report) fn add_advice(&self, document: Document, verdict: Verdict) -> Document {
        match self.advice(verdict) {
            ([], _) => document,
            (helps, useless) => with_advice(document, helps, useless),
        }
    }

    /// The card as a bar, and under it the request at the same scale.
    pub(in crate::report) fn picture(&self) -> Option<(Svg, String)> {
        let parts = [
            ("tensors", self.allocated?, '█', COLOURS[0], 1.0),
            ("cached", self.reserved_unallocated.unwrap_or(0), '░', COLOURS[0], 0.4),
            (
                if self.free.is_some() { "outside PyTorch" } else { "the rest" },
                self.outside()?,
                '#',
                COLOURS[1],
                1.0,
            ),
            ("free", self.free.unwrap_or(0), '·', INK, 0.15),
        ];
        let card = parts.iter().map(|part| part.1).sum::<u64>().max(1);
        let scale = card.max(self.requested?) as f64;
        let (mut svg, mut bar, mut keys, mut start) =
            (Svg::new(66.0), String::new(), Vec::new(), 0.0);
        let mut key = |svg: &mut Svg, words: &str, letter: char, colour: &str, opacity: f64| {
            let x = 150.0 * keys.len() as f64 + if keys.len() > 2 { 30.0 } else { 0.0 };
            svg.rectangle(colour, opacity, [x, 50.0, 12.0, 12.0]);
            svg.text(x + 16.0, 60.0, "start", words);
            keys.push(format!("{letter} {words}"));
        };
        // A snapshot does not show what is outside.
        for (name, bytes, letter, colour, opacity) in
            parts.into_iter().filter(|part| part.1 > 0 || part.2 != '#')
        {
            let (share, words) = (bytes as f64 / scale, format!("{name} {}", format_size(bytes)));
            let place = [start * BAR_WIDTH, 2.0, share * BAR_WIDTH, 24.0];
            svg.rectangle(colour, opacity, place);
            svg.tooltip(place, &words);
            key(&mut svg, &words, letter, colour, opacity);
            start += share;
            let cells = ((start * TEXT_CELLS).round() as usize).saturating_sub(bar.chars().count());
            bar.extend(std::iter::repeat_n(letter, cells));
        }
        let (share, asked) = (self.requested? as f64 / scale, format_size(self.requested?));
        svg.rectangle(RED, 1.0, [0.0, 30.0, (share * BAR_WIDTH).max(2.0), 10.0]);
        key(&mut svg, &format!("request {asked}"), '▓', RED, 1.0);
        let request = "▓".repeat((share * TEXT_CELLS).round().max(1.0) as usize);
        Some((svg, format!("  card     {bar}\n  request  {request}\n  {}", keys.join("   "))))
    }
}

fn table(others: &[Judged]) -> Table {
    let mut table = Table::new(&["also on GPU", ">request", ">tensors", ">free", "verdict"]);
    for Judged { message, verdict, .. } in others.iter().take(OTHER_ROWS) {
        let figures = [message.requested, message.allocated, message.free];
        let mut cells = vec![message.gpu.map(|gpu| gpu.to_string()).unwrap_or_default()];
        cells.extend(figures.map(|bytes| bytes.map(format_size).unwrap_or_default()));
        cells.extend(serde_json::json!(verdict).as_str().map(|name| name.replace('_', " ")));
        table.row(cells);
    }
    if let Some(more @ 1..) = others.len().checked_sub(OTHER_ROWS) {
        table.row([counted(more as u64, "further message")]);
    }
    table
}

impl Report for Explanation {
    fn document(&self) -> Document {
        let Judged { message, verdict, also } = &self.main;
        let mut document = Document::new(message.cause(*verdict));
        if let Some((svg, text)) = message.picture() {
            document = document.picture(svg, text);
        }
        for &verdict in also {
            document = document.paragraph(match verdict {
                Verdict::LiveTensors => {
                    "Even without that, the tensors and CUDA's context would nearly fill the card."
                        .into()
                }
                _ => format!("A second cause holds too. {}", message.cause(verdict)),
            });
        }
        document = message.add_advice(document.table(table(&self.others)), *verdict);
        match verdict {
            _ if message.sign == Some(Sign::SharedMemory) => document,
            _ if message.is_on_host() => document
                .paragraph("To see what grows, print the memory of each step:")
                .verbatim(PROBE),
            Verdict::NotEnoughInformation | Verdict::LiveTensors | Verdict::Fragmentation
                if message.can_record() =>
            {
                document
                    .paragraph("To see which lines hold the memory, record a snapshot:")
                    .verbatim(RECORD)
                    .paragraph("Then run `oomph explain snapshot.pickle`.")
            }
            Verdict::NotEnoughInformation => document
                .paragraph("Paste the whole log, and look in `nvidia-smi` for other processes."),
            _ => document,
        }
    }
}
