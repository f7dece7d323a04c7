//! Nested placement rules as flat ones.
//!
//! A YuniKorn rule yields one name, below the queue that its parent rule yields. If the name is a whole
//! path, the parent is skipped. So one nested rule can stand for several of Larch's.

use super::{
    Report,
    access::{Gate, gate},
    queues::Spellings,
    schema::Rule,
};
use crate::model::{
    QueuePath,
    config::{Audience, Configuration, Create, PlacementRule, QueueType},
};

const PARENT_QUEUE: &str = "{namespace.annotations[yunikorn.apache.org/parentqueue]}";
const REQUESTED: &str = "{requested}";

pub fn convert(
    written: &[Rule],
    partition: &str,
    spellings: &Spellings,
    configuration: &Configuration,
    report: &mut Report,
) -> Vec<PlacementRule> {
    let mut rules = Vec::new();
    for (index, rule) in written.iter().enumerate() {
        let place = format!("{partition}: placementrules[{index}]");
        let mut converter = Converter { place, spellings, configuration, report };
        for chain in converter.chains(rule) {
            rules.extend(converter.flatten(chain).filter(|rule| !rules.contains(rule)));
        }
    }
    let fixed = |queue: &str| PlacementRule { queue: queue.to_owned(), ..PlacementRule::default() };
    if written.is_empty() {
        rules.push(fixed(REQUESTED));
    }
    // YuniKorn's last resort.
    if let Some(path) = spellings.get("root.default")
        && configuration.queues[path].kind_at(path) == QueueType::Leaf
    {
        let unconditional = |rule: &PlacementRule| rule.when.is_none() && rule.unless.is_none();
        if !rules.iter().any(|rule| rule.queue == path.as_str() && unconditional(rule)) {
            rules.push(fixed(path.as_str()));
        }
    }
    if rules.is_empty() {
        report.warn(partition, "no rule can place anything, so pods now get the queue that they ask for");
        rules.push(fixed(REQUESTED));
    }
    rules
}

/// One way through a rule and its parents.
#[derive(Clone, Default)]
struct Chain {
    /// From the root down, each with whether its rule may create it.
    steps: Vec<(Step, bool)>,
    only: Vec<Audience>,
    except: Audience,
}

#[derive(Clone)]
enum Step {
    Fixed(String),
    /// A variable that yields one segment.
    Segment(&'static str),
    /// A variable that may yield a whole path. It is always the first step.
    Path(&'static str),
}

struct Converter<'a> {
    place: String,
    spellings: &'a Spellings,
    configuration: &'a Configuration,
    report: &'a mut Report,
}

impl Converter<'_> {
    fn chains(&mut self, rule: &Rule) -> Vec<Chain> {
        let gate = gate(&rule.filter, &self.place, self.report);
        let Some((steps, absolute)) = self.own_steps(rule) else { return Vec::new() };
        let parents = match rule.parent.as_deref() {
            Some(_) if absolute => {
                self.report.fault(
                    &self.place,
                    format_args!("{} is a whole path, so it takes no parent", rule.value),
                );
                return Vec::new();
            }
            Some(parent) => self.chains(parent),
            None => vec![Chain::default()],
        };
        let extend = |mut chain: Chain| {
            for step in &steps {
                let step = match step {
                    Step::Path(variable) if !chain.steps.is_empty() => Step::Segment(variable),
                    step => step.clone(),
                };
                chain.steps.push((step, rule.create));
            }
            chain
        };
        let mut chains: Vec<_> = parents.into_iter().map(extend).collect();
        if let (Some(_), [Step::Path(variable)]) = (&rule.parent, steps.as_slice()) {
            chains.push(extend(Chain::default()));
            let difference = format!(
                "becomes one rule for a short name and one, {variable}, for a whole path; a short name that the \
                 first cannot place is now also tried directly below the root"
            );
            self.report.warn(&self.place, difference);
        }
        for chain in &mut chains {
            match &gate {
                Gate::Only(audience) => chain.only.push(audience.clone()),
                Gate::Except(audience) => {
                    chain.except.users.extend_from_slice(&audience.users);
                    chain.except.groups.extend_from_slice(&audience.groups);
                }
                Gate::Open | Gate::Shut => {}
            }
        }
        if matches!(gate, Gate::Shut) {
            self.report.warn(&self.place, "is left out, because a filter lets nobody through");
            chains.clear();
        }
        chains
    }

    /// What the rule itself adds, and whether that is a fixed, whole path.
    fn own_steps(&mut self, rule: &Rule) -> Option<(Vec<Step>, bool)> {
        let (name, value) = (rule.name.to_ascii_lowercase(), rule.value.to_ascii_lowercase());
        let step = match (name.as_str(), value.as_str()) {
            ("provided", _) => Step::Path(REQUESTED),
            ("user", _) => Step::Segment("{user}"),
            ("tag", "namespace") => Step::Segment("{namespace}"),
            ("tag", "namespace.parentqueue") => Step::Path(PARENT_QUEUE),
            ("tag" | "fixed", "") => {
                self.report.fault(&self.place, format_args!("a {name} rule needs a value"));
                return None;
            }
            ("tag", _) => {
                let advice = format!(
                    "is left out, because no pod has the tag {value}; to read a label, use {{pod.labels[KEY]}}"
                );
                self.report.warn(&self.place, advice);
                return None;
            }
            ("fixed", _) => {
                let absolute = value.split('.').next() == Some("root");
                let segments = value.split('.').skip(absolute.into());
                return Some((segments.map(|segment| Step::Fixed(segment.to_owned())).collect(), absolute));
            }
            _ => {
                let fault =
                    format!("{:?} is not a rule; the rules are provided, user, tag and fixed", rule.name);
                self.report.fault(&self.place, fault);
                return None;
            }
        };
        Some((vec![step], false))
    }

    fn flatten(&mut self, chain: Chain) -> Option<PlacementRule> {
        // The fixed steps that name declared queues come first, under their new names.
        let mut written = "root".to_owned();
        let mut declared: &QueuePath = &self.spellings[&written];
        let mut rest = chain.steps.as_slice();
        while let [(Step::Fixed(name), _), tail @ ..] = rest
            && let Some(path) = self.spellings.get(&format!("{written}.{name}"))
        {
            (written, declared, rest) = (format!("{written}.{name}"), path, tail);
        }
        let ends_in_leaf = self.configuration.queues[declared].kind_at(declared) == QueueType::Leaf;
        let useless = match rest {
            [] if !ends_in_leaf => Some(format!("{declared} is a parent, which takes no pods")),
            [(Step::Fixed(name), false), ..] => {
                Some(format!("{declared}.{name} does not exist and may not be created"))
            }
            _ => None,
        };
        if let Some(cause) = useless {
            self.report.warn(&self.place, format_args!("is left out, because {cause}"));
            return None;
        }
        let create = match rest {
            [] | [.., (_, false)] => Create::Never,
            [(Step::Path(_), true)] => Create::Path,
            [_] | [.., (_, false), _] => Create::Leaf,
            _ => Create::Path,
        };
        if create == Create::Path && rest.iter().any(|(_, creates)| !creates) {
            self.report
                .warn(&self.place, "may now create every missing level, also one whose rule has no create");
        }
        let prefix = (!matches!(rest, [(Step::Path(_), _), ..])).then_some(declared.as_str());
        let segments = rest.iter().map(|(step, _)| match step {
            Step::Fixed(name) => name.as_str(),
            Step::Segment(variable) | Step::Path(variable) => variable,
        });
        Some(PlacementRule {
            queue: prefix.into_iter().chain(segments).collect::<Vec<_>>().join("."),
            create,
            is_final: false,
            when: self.one_audience(chain.only),
            unless: Some(chain.except).filter(|audience| !audience.is_empty()),
        })
    }

    /// A rule has one `when`, so of several allow filters only the shortest is kept.
    fn one_audience(&mut self, mut filters: Vec<Audience>) -> Option<Audience> {
        filters.sort_by_key(|audience| audience.users.len() + audience.groups.len());
        let (narrowest, others) = filters.split_first()?;
        let covers = |other: &Audience| {
            narrowest.users.iter().all(|user| other.users.contains(user))
                && narrowest.groups.iter().all(|group| other.groups.contains(group))
        };
        if !others.iter().all(covers) {
            let difference =
                "has allow filters on several levels; only the shortest is kept, so it matches more users";
            self.report.warn(&self.place, difference);
        }
        Some(narrowest.clone())
    }
}
