//! Target lists, in the syntax of PyTorch, CMake, nvcc and ROCm. No item is ever dropped.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::api::cuda::{CudaTarget, Suffix};
use crate::api::devices::{Amd, DEVICES};
use crate::{ParseError, Target, limits, text};

const KEYWORDS: [(&str, Wanted); 4] = [
    ("native", Wanted::Native),
    ("opencl-binary", Wanted::OpenClBinary),
    ("all", Wanted::All),
    ("all-major", Wanted::AllMajor),
];

/// A target, or a keyword that only the build machine can expand into targets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Target(Target),
    /// This machine's devices.
    Native,
    /// A program binary for each of this machine's OpenCL devices.
    OpenClBinary,
    /// Every NVIDIA architecture that nvcc knows.
    All,
    /// The first of each major version among them.
    AllMajor,
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Target(target) => target.fmt(f),
            _ => f.write_str(KEYWORDS.iter().find(|row| row.1 == *self).map_or("", |row| row.0)),
        }
    }
}

/// In the order typed, with each item once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetList(Vec<Wanted>);

impl TargetList {
    pub fn items(&self) -> &[Wanted] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The targets, for when there is no build machine to expand keywords such as `native`.
    pub fn fixed(&self) -> Result<Vec<Target>, ParseError> {
        let fixed = |wanted: &Wanted| match wanted {
            Wanted::Target(target) => Ok(target.clone()),
            word => {
                let why = "only a build from source can tell what it means; list the targets";
                Err(ParseError::new(&word.to_string(), "a target here", why))
            }
        };
        self.0.iter().map(fixed).collect()
    }

    fn add(&mut self, text: &str) -> Result<(), ParseError> {
        let separates = |c: char| c.is_whitespace() || ";,[]\"'".contains(c);
        let mut words = text.split(separates).filter(|word| !word.is_empty()).peekable();
        while let Some(word) = words.next() {
            let (mut word, lower) = (word.to_owned(), word.to_ascii_lowercase());
            if ["-gencode", "--generate-code", "code="].contains(&&*lower) && words.peek().is_some()
            {
                continue;
            }
            // nvcc's `arch=` names only the dialect that the `code=` after it is made from.
            if lower.contains("arch=") && words.peek().is_some_and(|it| it.starts_with("code=")) {
                word.rsplit('=').next().unwrap_or_default().parse::<Target>()?;
                continue;
            }
            // A product's name may hold spaces: `RX 7900 XTX`.
            if ["rtx", "gtx", "rx"].contains(&&*lower) {
                word.extend(words.next());
                let is_suffix = |it: &&str| ["ti", "xt", "xtx"].contains(&&*it.to_lowercase());
                word.extend(words.next_if(is_suffix));
            }
            for wanted in item(&word)? {
                if !self.0.contains(&wanted) {
                    self.0.push(wanted);
                }
            }
            // This bounds the search for duplicates.
            if let Err(limit) = limits::TARGETS.check(self.0.len() as u64) {
                return Err(ParseError::new(text, "a list of targets", limit.to_string()));
            }
        }
        Ok(())
    }
}

fn item(typed: &str) -> Result<Vec<Wanted>, ParseError> {
    let options = ["code=", "-arch=", "--gpu-architecture=", "--offload-arch="];
    let typed = options.iter().find_map(|option| typed.strip_prefix(option)).unwrap_or(typed);
    let lower = typed.to_ascii_lowercase();
    if let Some(row) = KEYWORDS.iter().find(|row| row.0 == lower.replace('_', "-")) {
        return Ok(vec![row.1.clone()]);
    }
    let is_bare_number =
        |name: &str| name.trim_end_matches(['a', 'f']).bytes().all(|byte| byte.is_ascii_digit());
    let suffixes = [("+ptx", true, true), ("-real", true, false), ("-virtual", false, true)];
    let suffixed = suffixes
        .iter()
        .find_map(|&(suffix, cubin, ptx)| Some((lower.strip_suffix(suffix)?, cubin, ptx)));
    let (name, cubin, ptx) = suffixed.unwrap_or((&lower, true, is_bare_number(&lower)));

    let generation = DEVICES.nvidia.iter().filter(|row| row.generation.as_deref() == Some(name));
    let plain = |sm| Target::Cubin(CudaTarget { sm, suffix: Suffix::Plain });
    let mut targets: Vec<_> = generation.map(|row| plain(row.arch)).collect();
    if targets.is_empty() {
        targets.push(single(&typed[..name.len()])?);
    }
    let nvidia = |target: &Target| match target {
        Target::Cubin(target) => Some(*target),
        _ => None,
    };
    let Some(targets) = targets.iter().map(nvidia).collect::<Option<Vec<CudaTarget>>>() else {
        return match suffixed {
            None => Ok(targets.into_iter().map(Wanted::Target).collect()),
            Some(_) => {
                let why = format!("`{}` goes only after an NVIDIA GPU", &typed[name.len()..]);
                Err(ParseError::new(typed, "a target", why))
            }
        };
    };
    let cubins = targets.iter().filter(|_| cubin).copied().map(Target::Cubin);
    let newest = targets.last().filter(|_| ptx).copied().map(Target::Ptx);
    Ok(cubins.chain(newest).map(Wanted::Target).collect())
}

fn single(typed: &str) -> Result<Target, ParseError> {
    let lower = typed.to_ascii_lowercase();
    if let Some(processor) = amd_processor_numbered(&lower) {
        return processor.name.parse();
    }
    typed.parse().map_err(|error| match advice(&lower) {
        Some(advice) => ParseError::new(typed, "a target", advice),
        None => error,
    })
}

/// Parses the form that `HSA_OVERRIDE_GFX_VERSION` uses: `10.3.0` is gfx1030.
fn amd_processor_numbered(text: &str) -> Option<&'static Amd> {
    let numbers: Vec<u8> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [major, minor @ ..10, stepping @ ..16] = numbers[..] else { return None };
    Amd::named(&format!("gfx{major}{minor}{stepping:x}"))
}

/// A hint for a common mistake.
fn advice(lower: &str) -> Option<String> {
    if lower == "cpu" {
        return Some("name a level, such as `x86-64-v3`, or write `native` for this one".into());
    }
    if lower.starts_with("gfx") && lower.contains("x-") {
        let advice = "it names a family of Python wheels; list the processors, such as \
                      `gfx1100`, or name a generic target, such as `gfx11-generic`";
        return Some(advice.into());
    }
    let fixed = [
        lower.replace(".a", "a").replace(".f", "f"),
        lower.replace("-xnack", ":xnack+"),
        lower.split('(').next().unwrap_or_default().to_owned(),
    ];
    let words = KEYWORDS
        .map(|row| row.0)
        .into_iter()
        .chain(DEVICES.nvidia.iter().filter_map(|row| row.generation.as_deref()));
    let near = fixed.iter().map(String::as_str).find(|text| text.parse::<Target>().is_ok());
    let near = near.or_else(|| text::closest(lower, words.chain(["opencl"])))?;
    Some(format!("did you mean `{near}`?"))
}

impl FromStr for TargetList {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut list = Self::default();
        list.add(text).map(|()| list)
    }
}

impl FromIterator<Target> for TargetList {
    fn from_iter<I: IntoIterator<Item = Target>>(targets: I) -> Self {
        Self(targets.into_iter().map(Wanted::Target).collect())
    }
}

impl<'de> Deserialize<'de> for TargetList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut list = Self::default();
        deserializer.deserialize_str(Adding(&mut list)).map(|()| list)
    }
}

/// Reads a list, and refuses keywords such as `native`.
pub(crate) fn fixed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Target>, D::Error> {
    TargetList::deserialize(deserializer)?.fixed().map_err(de::Error::custom)
}

struct Adding<'a>(&'a mut TargetList);

impl<'de> de::DeserializeSeed<'de> for Adding<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> de::Visitor<'de> for Adding<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("targets, such as [\"sm_80\", \"gfx942\"] or \"8.0;8.6+PTX\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.0.add(text).map_err(E::custom)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Adding(self.0))?.is_some() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Manifest;

    #[test]
    fn every_tools_spelling_is_read() {
        for (typed, meant) in [
            ("8.0;8.6;8.9;9.0a", "sm_80, sm_86, sm_89, sm_90a"),
            ("7.5 8.6+PTX", "sm_75, sm_86, compute_86"),
            ("3.5+PTX Pascal", "sm_35, compute_35, sm_60, sm_61"),
            ("Ampere+PTX", "sm_80, sm_86, compute_86"),
            ("10.0a,10.0f;10.0", "sm_100a, sm_100f, sm_100"),
            ("8.6;8.6+PTX", "sm_86, compute_86"),
            ("70-real;75", "sm_70, sm_75, compute_75"),
            ("120a-real;75-virtual", "sm_120a, compute_75"),
            ("NATIVE;all;ALL-MAJOR opencl_binary", "native, all, all-major, opencl-binary"),
            ("", ""),
            ("-gencode arch=compute_80,code=sm_86", "sm_86"),
            ("-gencode=arch=compute_80,code=[sm_80,compute_80]", "sm_80, compute_80"),
            ("sm_90,sm_101,compute_120", "sm_90, sm_101, compute_120"),
            ("SM121 sm_121a sm80+ptx cc75", "sm_121, sm_121a, sm_80, compute_80, sm_75"),
            ("gfx900 gfx90a:xnack+;gfx90a:xnack-", "gfx900, gfx90a:xnack+, gfx90a:xnack-"),
            ("amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack-"),
            ("gfx9-generic:xnack+ gfx12-5-generic", "gfx9-generic:xnack+, gfx12-5-generic"),
            ("10.3.0 9.0.10", "gfx1030, gfx90a"),
            ("h100+PTX, RTX 4090 RX 7900 XTX", "sm_90, compute_90, sm_89, gfx1100"),
            ("aarch64+sve x86_64_v3 dg2 vulkan", "aarch64+sve, x86-64-v3, dg2, vulkan"),
        ] {
            assert_eq!(text::join(typed.parse::<TargetList>().unwrap().items()), meant, "{typed}");
        }
    }

    #[test]
    fn a_mistake_fails_the_whole_list_and_gets_its_fix() {
        for (typed, fix) in [
            ("8", "`8.0`"),
            ("9.0.a", "`9.0a`"),
            ("cpu", "`x86-64-v3`"),
            ("12.1(2.0)", "`12.1`"),
            ("gxf1032", "`gfx1032`"),
            ("gfx902-xnack", "`gfx902:xnack+`"),
            ("gfx110X-all", "`gfx11-generic`"),
            ("nativ", "`native`"),
            ("Ampre", "`ampere`"),
            ("gfx942+PTX", "only after an NVIDIA GPU"),
            ("arch=compute_80", "write it like"),
            ("+ptx", "write it like"),
        ] {
            let error = format!("sm_80;{typed};sm_90").parse::<TargetList>().unwrap_err();
            assert!(error.problem().contains(fix), "{typed}: {error}");
        }
    }

    #[test]
    fn a_manifest_may_use_one_string_or_numbers() {
        let read = |value: &str| {
            let parsed = Manifest::parse(format!("[build]\ntargets = {value}").as_bytes());
            parsed.map(|(manifest, _)| text::join(manifest.build.targets.items()))
        };
        assert_eq!(
            read("[8.0, 8.6, 90, '7.5']").unwrap(),
            "sm_80, sm_86, sm_90, compute_90, sm_75"
        );
        assert_eq!(read("'8.0 gfx942'").unwrap(), "sm_80, gfx942");
        assert!(read("[8]").unwrap_err().to_string().contains("did you mean `8.0`?"));
        assert!(read("8.65").is_err());
    }
}
