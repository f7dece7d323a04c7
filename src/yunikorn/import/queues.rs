//! The nested queues of one partition as Queue specs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Report, access,
    properties::Settings,
    quantities::{capped, quota},
    schema,
};
use crate::model::{
    QueuePath, Quota,
    config::{Audience, ChildTemplate, Configuration, QueueSpec, QueueType},
};

const MAX_NAME_LENGTH: usize = 64;

/// The new path of each queue, by YuniKorn's in lower case. It always has `root`.
pub type Spellings = BTreeMap<String, QueuePath>;

pub fn convert(
    partition: &schema::Partition,
    root_path: &QueuePath,
    configuration: &mut Configuration,
    report: &mut Report,
) -> Spellings {
    let mut root = match partition.queues.as_slice() {
        [root] if root.name.eq_ignore_ascii_case("root") => root.clone(),
        queues => schema::Queue { queues: queues.to_vec(), ..schema::Queue::default() },
    };
    if partition.queues.is_empty() {
        report.fault(root_path, "the partition has no queues; it needs at least root");
    }
    if root.limits.is_empty() {
        root.limits.clone_from(&partition.limits);
    } else if !partition.limits.is_empty() && partition.limits != root.limits {
        report
            .fault(root_path, "the partition's limits differ from those of its root; keep one of the lists");
    }
    if root.resources != schema::Resources::default() {
        report.fault(root_path, "sets resources, which YuniKorn does not allow on a root");
    }
    let creates = |rule| {
        std::iter::successors(Some(rule), |it: &&schema::Rule| it.parent.as_deref()).any(|it| it.create)
    };
    let mut walk = Walk {
        quota_preemption: partition.preemption.quotapreemptionenabled == Some(true),
        creates_queues: partition.placementrules.iter().any(creates),
        spellings: Spellings::new(),
        unreachable: Vec::new(),
        configuration,
        report,
    };
    walk.queue(&root, "root".to_owned(), root_path, Above::default());
    if !walk.unreachable.is_empty() {
        let advice = "no ACL lets anyone submit, and the same holds in Larch; set submitters to change that";
        walk.report.warn(walk.unreachable.join(", "), advice);
    }
    walk.spellings
}

struct Walk<'a> {
    quota_preemption: bool,
    creates_queues: bool,
    spellings: Spellings,
    /// The ends of the tree that no ACL opens.
    unreachable: Vec<String>,
    configuration: &'a mut Configuration,
    report: &'a mut Report,
}

/// What a queue's ancestors add up to.
#[derive(Clone, Default)]
struct Above {
    /// The tightest of each.
    max: Quota,
    max_applications: Option<u32>,
    settings: Settings,
    /// The nearest template as YuniKorn has it, and as Larch will.
    template: ChildTemplate,
    converted_template: ChildTemplate,
    has_acl: bool,
    limits_groups: bool,
}

impl Walk<'_> {
    fn queue(&mut self, queue: &schema::Queue, written: String, path: &QueuePath, mut above: Above) {
        let place = path.as_str();
        let is_parent = path.is_root() || queue.parent == Some(true) || !queue.queues.is_empty();
        let settings = Settings::read(&queue.properties, self.quota_preemption, place, self.report);
        let alias = written.rsplit('.').next().filter(|name| !path.is_root() && *name != path.last_segment());
        let mut spec = QueueSpec {
            kind: is_parent.then_some(QueueType::Parent),
            guaranteed: quota(&queue.resources.guaranteed, format_args!("{path}: guaranteed"), self.report),
            max: quota(&queue.resources.max, format_args!("{path}: max"), self.report),
            max_applications: queue.maxapplications.filter(|count| *count > 0),
            // Without any ACL, YuniKorn admits nobody and Larch everybody.
            submitters: access::submitters(queue, place, self.report)
                .or(path.is_root().then(Audience::default)),
            limits: access::limits(&queue.limits, place, self.report),
            order: settings.order,
            priority: settings.priority,
            preemption: settings.preemption,
            aliases: alias.map(Into::into).into_iter().collect(),
            ..QueueSpec::default()
        };
        self.fit_limits(&mut spec, place, &mut above);
        above.max = above
            .max
            .iter()
            .chain(capped(&spec.max, &above.max).iter())
            .map(|(n, b)| (n.clone(), b))
            .collect();
        above.max_applications = spec.max_applications.into_iter().chain(above.max_applications).min();
        above.settings = settings.passed_on(above.settings);
        above.has_acl |= spec.submitters.as_ref().is_some_and(|audience| !audience.is_empty());
        if is_parent {
            spec.child_template = self.template(&queue.childtemplate, place, &mut above);
        } else if queue.childtemplate != schema::Template::default() {
            self.report.warn(place, "childtemplate is left out, because it does nothing on a leaf");
        }
        if queue.queues.is_empty() && !above.has_acl {
            self.unreachable.push(place.to_owned());
        }
        self.configuration.queues.insert(path.clone(), Arc::new(spec));
        for (child, child_path) in self.name_children(&queue.queues, path) {
            self.queue(
                child,
                format!("{written}.{}", child.name.to_ascii_lowercase()),
                &child_path,
                above.clone(),
            );
        }
        self.spellings.insert(written, path.clone());
    }

    /// YuniKorn lets a limit exceed an ancestor's max, which then binds first. Larch wants it written so.
    fn fit_limits(&mut self, spec: &mut QueueSpec, place: &str, above: &mut Above) {
        for (index, limit) in spec.limits.iter_mut().enumerate() {
            if fit(&mut limit.max, &mut limit.max_applications, above) {
                self.report
                    .warn(place, format_args!("limits[{index}] is lowered to what the queues above allow"));
            }
        }
        let limits_groups = spec.limits.iter().any(|limit| !limit.subjects.groups.is_empty());
        if limits_groups && above.limits_groups {
            let difference = "has group limits below others: YuniKorn charges an application to one group on the \
                              whole path, Larch to the first that matches on each queue";
            self.report.warn(place, difference);
        }
        above.limits_groups |= limits_groups;
    }

    /// The template that a Parent needs of its own, if the one that it would inherit is not right.
    fn template(
        &mut self,
        written: &schema::Template,
        place: &str,
        above: &mut Above,
    ) -> Option<ChildTemplate> {
        let place = format!("{place}: childtemplate");
        if *written != schema::Template::default() {
            let Settings { order, priority, preemption } =
                Settings::read(&written.properties, self.quota_preemption, &place, self.report);
            above.template = ChildTemplate {
                guaranteed: quota(
                    &written.resources.guaranteed,
                    format_args!("{place} guaranteed"),
                    self.report,
                ),
                max: quota(&written.resources.max, format_args!("{place} max"), self.report),
                max_applications: written.maxapplications.filter(|count| *count > 0),
                order,
                priority,
                preemption,
                ..ChildTemplate::default()
            };
        }
        let mut template = above.template.clone();
        let lowered = fit(&mut template.max, &mut template.max_applications, above);
        let guaranteed = capped(&capped(&template.guaranteed, &template.max), &above.max);
        if lowered || guaranteed != template.guaranteed {
            self.report.warn(&place, "is lowered to the max that binds its queues");
        }
        template.guaranteed = guaranteed;
        if self.creates_queues {
            let own = Settings {
                order: template.order,
                priority: template.priority,
                preemption: template.preemption,
            };
            Settings {
                order: template.order,
                priority: template.priority,
                preemption: template.preemption,
            } = own.shielded_from(above.settings);
            if above.settings.preemption.quota_delay.is_some() {
                self.report.warn(
                    &place,
                    "queues created here follow quota.preemption.delay; in YuniKorn they do not",
                );
            }
        }
        let inherited = std::mem::replace(&mut above.converted_template, template.clone());
        (template != inherited).then_some(template)
    }

    /// A name that an object can have is kept. Any other is respelled so that it clashes with none.
    fn name_children<'q>(
        &mut self,
        children: &'q [schema::Queue],
        parent: &QueuePath,
    ) -> Vec<(&'q schema::Queue, QueuePath)> {
        let mut taken: BTreeSet<_> = children.iter().map(|child| child.name.to_ascii_lowercase()).collect();
        let (mut seen, mut named) = (BTreeSet::new(), Vec::new());
        for child in children {
            let (name, lower) = (&child.name, child.name.to_ascii_lowercase());
            if let Err(fault) = check_name(name) {
                self.report.fault(parent, format_args!("a child {fault}"));
                continue;
            }
            if !seen.insert(lower.clone()) {
                self.report.fault(parent, format_args!("two children are named {lower}, ignoring case"));
                continue;
            }
            let mut segment = object_segment(name);
            if segment != lower {
                let mut candidates =
                    (1..).map(|n| if n == 1 { segment.clone() } else { format!("{segment}-{n}") });
                segment =
                    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or(lower.clone());
                let alias =
                    format!("is the new name of {name}, which pods can still use because it is an alias");
                self.report.warn(format_args!("{parent}.{segment}"), alias);
            }
            match parent.child(&segment) {
                Ok(path) => named.push((child, path)),
                Err(error) => self.report.fault(format_args!("{parent}.{segment}"), error),
            }
        }
        named
    }
}

/// Lowers both bounds to the ancestors', and says whether that changed anything.
fn fit(max: &mut Quota, max_applications: &mut Option<u32>, above: &Above) -> bool {
    let fitted =
        (capped(max, &above.max), max_applications.map(|own| above.max_applications.unwrap_or(own).min(own)));
    let changed = (&fitted.0, &fitted.1) != (max, max_applications);
    (*max, *max_applications) = fitted;
    changed
}

pub fn check_name(name: &str) -> Result<(), String> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "_:#/@-".contains(c);
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(legal) {
        return Ok(());
    }
    Err(format!("is named {name:?}; a name has 1 to {MAX_NAME_LENGTH} ASCII letters, digits and _ : # / @ -"))
}

/// The nearest text that can be a segment of an object's name.
pub fn object_segment(name: &str) -> String {
    let dashed = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    Some(dashed.trim_matches('-')).filter(|segment| !segment.is_empty()).unwrap_or("queue").to_owned()
}
