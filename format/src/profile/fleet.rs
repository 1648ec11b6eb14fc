//! A fleet's GPUs, from `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv`.

use std::collections::HashSet;

use super::TypedProfile;
use crate::api::devices::Devices;
use crate::limits::{self, Limit};
use crate::{Error, Result, text};

const COMMAND: &str = "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv";
const COLUMNS: [&str; 3] = ["name", "computecap", "driverversion"];
/// `nvidia-smi` has about 200.
const MAX_COLUMNS: usize = 1000;
const FILE_BYTES: Limit = Limit::new("bytes in a fleet", limits::DOCUMENT_BYTES.max)
    .with_hint("leave out repeated rows, as `sort -u` does");
const KINDS: Limit = Limit::new("different rows in a fleet", 1000)
    .with_hint("check that each row has a GPU's name, compute capability and driver");

/// Each distinct kind of GPU and driver, with the name and driver of its first row.
pub struct Fleet(pub Vec<(String, TypedProfile)>);

impl Fleet {
    /// Whether the file is meant as a table, and not as a saved profile.
    pub fn is_meant_by(bytes: &[u8]) -> bool {
        let text = text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
        first_line(&text).is_none_or(|line| line.contains([',', ';', '\t']) && !line.contains('='))
    }

    /// Headers may repeat, as they do when many machines' output is joined.
    pub fn parse(bytes: &[u8], own: &Devices) -> Result<Self> {
        FILE_BYTES.check(bytes.len() as u64)?;
        // With one kind of line end, lines can be numbered.
        let text = text::decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        // A spreadsheet that saves with semicolons or tabs may write 8.6 as `8,6`.
        let first = first_line(&text).unwrap_or_default();
        let separator = b";\t".iter().find(|it| first.as_bytes().contains(it)).unwrap_or(&b',');
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(*separator).has_headers(false).flexible(true).comment(Some(b'#'));
        let (mut positions, mut seen, mut gpus) = ([0, 1, 2].map(Some), HashSet::new(), Vec::new());
        for row in reader.from_reader(text.as_bytes()).records() {
            let row = row.map_err(Error::new)?;
            let cells = row.iter().take(MAX_COLUMNS).map(|cell| cell.trim().trim_matches('"'));
            let cells: Vec<_> = cells.collect();
            if cells.iter().all(|cell| is_blank(cell)) {
                continue;
            }
            let letters = Vec::from_iter(cells.iter().map(|cell| header_letters(cell)));
            let header = COLUMNS.map(|name| letters.iter().position(|it| it == name));
            if header.iter().any(Option::is_some) {
                positions = header;
                continue;
            }
            let cells = positions.map(|at| at.and_then(|at| cells.get(at).copied()));
            if !seen.insert(cells.map(|cell| cell.map(str::to_owned))) {
                continue;
            }
            KINDS.check(seen.len() as u64)?;
            let gpu = read_row(cells, own).map_err(|problem| {
                Error::usage(format!("line {}: {problem}", line_of(&row, &text)))
                    .with_hint(format!("each line is a GPU, as `{COMMAND}` prints it"))
            })?;
            if gpus.iter().all(|(_, known)| *known != gpu.1) {
                gpus.push(gpu);
            }
        }
        if gpus.is_empty() {
            return Err(
                Error::usage("it lists no GPU").with_hint(format!("fill it with `{COMMAND}`"))
            );
        }
        Ok(Self(gpus))
    }
}

fn first_line(text: &str) -> Option<&str> {
    text.split(['\r', '\n']).map(str::trim).find(|line| !is_blank(line) && !line.starts_with('#'))
}

/// A row's own position lies before the empty lines and comments that were skipped to reach it.
fn line_of(row: &csv::StringRecord, text: &str) -> usize {
    let start = row.position().map_or(0, |it| it.byte() as usize);
    let (before, rest) = text.split_at_checked(start).unwrap_or_default();
    let skipped = rest.lines().take_while(|line| line.is_empty() || line.starts_with('#'));
    text::line_after(before.as_bytes()) + skipped.count()
}

/// Excel may start a file with a line such as `sep=;`.
fn is_blank(text: &str) -> bool {
    text.is_empty() || text.starts_with("sep=")
}

/// A header's cell as [`COLUMNS`] spells it.
fn header_letters(cell: &str) -> String {
    let letters = cell.to_ascii_lowercase().replace([' ', '_', '-'], "");
    letters.strip_prefix("gpu").unwrap_or(&letters).into()
}

/// The capability decides, so a product that kpm does not know by name is no problem.
fn read_row(cells: [Option<&str>; 3], own: &Devices) -> Result<(String, TypedProfile), String> {
    let is_given = |cell: &&str| !cell.is_empty() && !cell.to_ascii_lowercase().contains("n/a");
    let [name, capability, driver] = cells.map(|cell| cell.filter(is_given));
    let shown = || name.map_or("it".into(), |name| format!("`{}`", text::excerpt(name)));
    let driver =
        driver.ok_or_else(|| format!("{} has no driver version", shown()))?.replace(',', ".");
    let target = match capability.map(|it| it.replace(',', ".")) {
        // A spreadsheet saves 9.0 as `9`.
        Some(major) if major.parse().is_ok_and(|it: u8| it < 20) => format!("{major}.0"),
        Some(capability) => capability,
        None => name.ok_or("it has neither a name nor a compute capability")?.to_owned(),
    };
    let typed = TypedProfile::parse(&format!("{target}@{driver}"), own);
    let typed = typed.map_err(|error| error.to_string())?;
    typed.spec.check_possible(own)?;
    let name = name.unwrap_or(&target);
    Ok((text::excerpt(&format!("{}@{driver}", name.trim_start_matches("NVIDIA "))), typed))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "name, compute_cap, driver_version\n";
    const ROWS: &str = "NVIDIA H100 80GB HBM3, 9.0, 535.104.05\nNVIDIA H100 PCIe, 9.0, 535.104.05\n\
                        NVIDIA Unheard-of, 8.6, 550.54.14\n";

    fn read(file: &str) -> String {
        assert!(Fleet::is_meant_by(file.as_bytes()), "{file}");
        match Fleet::parse(file.as_bytes(), &Devices::default()) {
            Ok(Fleet(gpus)) => text::join(gpus.iter().map(|(_, typed)| &typed.spec)),
            Err(error) => error.message,
        }
    }

    #[test]
    fn a_fleet_is_the_same_however_it_was_gathered_and_saved() {
        for file in [
            ROWS.into(),
            format!("sep=,\n{ROWS}"),
            format!("{HEADER}{ROWS}\n{HEADER}{ROWS}"),
            format!("\u{feff}{}{ROWS}", HEADER.to_uppercase()).replace('\n', "\r\n"),
            format!("{HEADER}{ROWS}").replace(", ", "\t"),
            ROWS.replace(", ", ";").replace("9.0", "9").replace("8.6", "8,6"),
            format!("# rack 1\n{ROWS}").replace('\n', "\r").replace("9.0", "n/a"),
            "index,driver_version,name\n0,535.104.05,\"NVIDIA H100\"\n1,550.54.14,A40".into(),
        ] {
            assert_eq!(read(&file), "sm_90@12.2, sm_86@12.4", "{file}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        assert!(read(&format!("{ROWS}B200, 10.0, 535.1")).starts_with("line 4: the oldest driver"));
        for end in ["\n", "\r\n", "\r"] {
            let file = format!("{ROWS}\n# rack 2\nNVIDIA-SMI has failed").replace('\n', end);
            assert_eq!(read(&file), "line 6: `NVIDIA-SMI has failed` has no driver version");
        }
        assert_eq!(read(HEADER), "it lists no GPU");
    }
}
