//! What the columns of the two files of a replay mean.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::ensure;
use jiff::{Span, SpanRelativeTo};
use smol_str::format_smolstr;

use super::table::Table;
use crate::{
    cli::input::is_dns_label,
    model::{
        Gang, Labels, Name, Quantity, QuantityError, ResourceName, Resources, Timestamp, Workload,
        fleet::Node,
    },
    sim::replay::{GPU, Job},
};

const MOST_PODS: u64 = 20_000_000;
const MOST_NODES: u32 = 100_000;
const PODS_PER_NODE: i128 = 110;
/// Over 3,000 years. A Unix time in milliseconds is larger.
const MOST_SECONDS: f64 = 1e11;

#[derive(PartialEq)]
enum JobColumn {
    Submit,
    Duration,
    Expected,
    Preemptible,
    Pods,
    Name,
    Namespace,
    Queue,
    User,
    Priority,
    Resource(ResourceName),
}

#[derive(PartialEq)]
enum NodeColumn {
    Count,
    Resource(ResourceName),
    Label(Name),
}

pub fn jobs(table: &Table) -> anyhow::Result<Vec<Job>> {
    let (header, rows) = table.rows()?;
    let columns = header.columns(job_column)?;
    ensure!(columns.contains(&Some(JobColumn::Submit)), header.fault("the header lacks the column submit"));
    let (mut jobs, mut pods, mut has_dates) = (Vec::new(), 0, None);
    for row in rows {
        let (row, mut job, mut submit) = (row?, Job::default(), None);
        row.read(&header, &columns, |column, text| {
            match column {
                JobColumn::Submit => submit = Some(time(text, &mut has_dates)?),
                JobColumn::Duration => job.duration = Some(duration(text)?),
                JobColumn::Expected => job.expected = Some(expected(text)?),
                JobColumn::Preemptible => job.preemptible = flag(text)?,
                JobColumn::Pods => job.pods = whole(text, 1..=Gang::MOST_MEMBERS)?,
                JobColumn::Name => job.name = Some(text.into()),
                JobColumn::Namespace if is_dns_label(text) => job.namespace = text.into(),
                JobColumn::Namespace => {
                    return Err(
                        "is not a namespace; write up to 63 lower-case letters, digits and inner dashes"
                            .into(),
                    );
                }
                JobColumn::Queue => job.queue = Some(text.into()),
                JobColumn::User => job.user = Some(text.into()),
                JobColumn::Priority => job.priority = whole(text, i32::MIN..=i32::MAX)?,
                JobColumn::Resource(name)
                    if *name == GPU
                        && let Some(share) = share(text) =>
                {
                    job.request.set(name, share)
                }
                JobColumn::Resource(name) => job.request.set(name, amount(name, text)?),
            }
            Ok(())
        })?;
        job.submit =
            submit.ok_or_else(|| row.fault("column submit: it is empty, and every job needs a time"))?;
        pods += u64::from(job.pods);
        ensure!(pods <= MOST_PODS, row.fault(format!("the jobs have over {MOST_PODS} pods, the limit")));
        jobs.push(job);
    }
    Ok(jobs)
}

pub fn nodes(table: &Table) -> anyhow::Result<Vec<Node>> {
    let (header, rows) = table.rows()?;
    let columns = header.columns(node_column)?;
    ensure!(
        columns.iter().any(|column| matches!(column, Some(NodeColumn::Resource(_)))),
        header.fault("the header names no resource, such as cpu, memory or gpus")
    );
    let mut nodes = Vec::new();
    for row in rows {
        let (row, mut count, mut labels) = (row?, 1, Vec::new());
        let mut allocatable: Resources = [(ResourceName::Pods, PODS_PER_NODE)].into_iter().collect();
        row.read(&header, &columns, |column, text| {
            match column {
                NodeColumn::Count => count = whole(text, 0..=MOST_NODES)?,
                NodeColumn::Resource(name) => allocatable.set(name, amount(name, text)?),
                NodeColumn::Label(key) if Labels::is_value(text) => {
                    labels.push((key.clone(), Name::from(text)))
                }
                NodeColumn::Label(_) => {
                    return Err(
                        "is not a label's value; write up to 63 letters, digits and inner - _ .".into()
                    );
                }
            }
            Ok(())
        })?;
        let numbers = nodes.len()..nodes.len() + count as usize;
        ensure!(
            numbers.end <= MOST_NODES as usize,
            row.fault(format!("there are over {MOST_NODES} nodes, the limit"))
        );
        nodes.extend(numbers.map(|number| {
            let name = format_smolstr!("node-{number}");
            let hostname = (Name::new_static("kubernetes.io/hostname"), name.clone());
            let labels = std::iter::once(hostname).chain(labels.iter().cloned()).collect();
            Node { name, labels, allocatable: allocatable.clone(), ..Node::default() }
        }));
    }
    Ok(nodes)
}

fn job_column(name: &str) -> Result<JobColumn, String> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "submit" => JobColumn::Submit,
        "duration" => JobColumn::Duration,
        "pods" => JobColumn::Pods,
        "name" => JobColumn::Name,
        "namespace" => JobColumn::Namespace,
        "queue" => JobColumn::Queue,
        "user" => JobColumn::User,
        "priority" => JobColumn::Priority,
        "expected" => JobColumn::Expected,
        "preemptible" => JobColumn::Preemptible,
        _ => JobColumn::Resource(resource(name).ok_or(
            "is unknown; the first line names the columns, out of submit, duration, pods, cpu, memory, gpus, \
             name, namespace, queue, user, priority, expected, preemptible, and resources such as example.com/fpga",
        )?),
    })
}

fn node_column(name: &str) -> Result<NodeColumn, String> {
    let key = match name.strip_prefix("label:") {
        Some(key) => key,
        None if name.eq_ignore_ascii_case("count") => return Ok(NodeColumn::Count),
        None => match resource(name) {
            Some(resource) => return Ok(NodeColumn::Resource(resource)),
            None => name,
        },
    };
    Labels::is_key(key).then(|| NodeColumn::Label(key.into())).ok_or_else(|| {
        "is not the name of a resource or a label; the first line names the columns, as in count,cpu,memory,gpus".into()
    })
}

fn resource(name: &str) -> Option<ResourceName> {
    match name.to_ascii_lowercase().as_str() {
        "cpu" => Some(ResourceName::Cpu),
        "memory" => Some(ResourceName::Memory),
        "gpus" => Some(GPU),
        _ => (name.contains('/') && Labels::is_key(name)).then(|| name.into()),
    }
}

/// A part of one device, in thousandths.
fn share(text: &str) -> Option<i128> {
    text.parse::<Quantity>().ok().map(Quantity::thousandths).filter(|share| (1..1000).contains(share))
}

fn amount(name: &ResourceName, text: &str) -> Result<i128, String> {
    let quantity: Quantity = text.parse().map_err(|error| match error {
        QuantityError::Negative => "is negative".to_owned(),
        other => other.to_string(),
    })?;
    // The API server refuses a fraction of an extended resource too.
    if matches!(name, ResourceName::Other(_)) && quantity.thousandths() % 1000 != 0 {
        return Err("is not a whole number".into());
    }
    Ok(name.amount(quantity))
}

/// Spreadsheets and data frames write 2 as 2.0.
fn whole<T: TryFrom<i64> + PartialOrd + std::fmt::Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let number = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
    (number.and_then(|number| T::try_from(number as i64).ok()).filter(|number| range.contains(number)))
        .ok_or_else(|| format!("is not a whole number from {} to {}", range.start(), range.end()))
}

fn seconds(number: f64) -> Result<Duration, String> {
    match number {
        ..0.0 => Err("is negative".into()),
        // To the microsecond, which is all that a float holds of a Unix time.
        0.0..MOST_SECONDS => Ok(Duration::from_micros((number * 1e6).round() as u64)),
        _ => Err(format!("is not a number of seconds below {MOST_SECONDS}")),
    }
}

/// `has_dates` remembers the form of the first time, because a mix would put decades between the jobs.
fn time(text: &str, has_dates: &mut Option<bool>) -> Result<Duration, String> {
    let (number, is_date) = match text.parse::<f64>() {
        Ok(number) => (number, false),
        Err(_) => {
            let date: Timestamp = text
                .parse()
                .map_err(|_| "is not a time; write seconds, or RFC 3339 such as 2030-01-31T09:30:00Z")?;
            (date.as_duration().as_secs_f64(), true)
        }
    };
    if *has_dates.get_or_insert(is_date) != is_date {
        return Err("is not written as the times above it; use seconds throughout, or RFC 3339".into());
    }
    seconds(number)
        .map_err(|cause| if is_date { "is not between the years 1970 and 5000".into() } else { cause })
}

fn duration(text: &str) -> Result<Duration, String> {
    let spelled = |_| {
        let span =
            text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        span.map(|span| span.as_secs_f64()).map_err(|_| "is not a duration; write seconds, or such as 2h30m")
    };
    seconds(text.parse::<f64>().or_else(spelled)?)
}

/// A trace may declare a job's whole duration, however short or long, but no pod can declare one beyond these.
fn expected(text: &str) -> Result<Duration, String> {
    Ok(duration(text)?.clamp(Duration::from_millis(1), Workload::LONGEST_EXPECTED))
}

/// Spreadsheets write `TRUE`, and data frames `True` or 1.
fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" | "1.0" => Ok(true),
        "false" | "no" | "0" | "0.0" => Ok(false),
        _ => Err("is neither true nor false".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::amounts;

    fn table(text: &str) -> Table {
        Table::new("f".into(), text.into())
    }

    #[test]
    fn every_job_column_is_read_and_an_empty_cell_is_the_default() {
        let text = "submit,duration,pods,cpu,memory,gpus,a.io/fpga,name,namespace,queue,user,priority,expected,preemptible\n\
                    1.5,2h30m,2,500m,1Gi,8,1,train,ml,root.a,ana,-3,7200,TRUE\n\
                    7,,,,,,,,,,,,,\n";
        let full = Job {
            name: Some("train".into()),
            namespace: "ml".into(),
            queue: Some("root.a".into()),
            user: Some("ana".into()),
            priority: -3,
            submit: Duration::from_millis(1500),
            duration: Some(Duration::from_secs(9000)),
            expected: Some(Duration::from_secs(7200)),
            preemptible: true,
            pods: 2,
            request: amounts("cpu=500m memory=1Gi nvidia.com/gpu=8 a.io/fpga=1"),
        };
        assert_eq!(
            jobs(&table(text)).unwrap(),
            [full, Job { submit: Duration::from_secs(7), ..Job::default() }]
        );
    }

    #[test]
    fn a_file_as_people_save_it_gives_the_same_jobs() {
        let clean = jobs(&table("submit,duration,pods\n60,86400,2\n")).unwrap();
        for text in [
            "Submit; Duration; Pods\r\n\r\n60.0; 1d; 2.0\r\n;;\r\n",
            "\npods\tsubmit\tduration\t\n2\t1970-01-01T01:01:00+01:00\t24:00:00\t",
            "\"submit\",\"duration\",\"pods\"\r\"6e1\",\"24h\",\"2\"\r  \r",
        ] {
            assert_eq!(jobs(&table(text)).unwrap(), clean, "{text}");
        }
    }

    #[test]
    fn a_bad_job_is_refused_with_its_line_column_and_cause() {
        for (text, start) in [
            ("", "f is empty"),
            ("submit\n", "f has no row below"),
            ("cpu\n1", "f:1: the header lacks the column submit"),
            ("submit,gpu\n0,1", "f:1: column \"gpu\" is unknown"),
            ("submit,expected\n0,soon", "f:2: column expected: \"soon\" is not a duration"),
            ("submit,preemptible\n0,maybe", "f:2: column preemptible: \"maybe\" is neither"),
            ("submit,gpus,nvidia.com/gpu\n0,1,1", "f:1: column \"nvidia.com/gpu\" repeats"),
            ("submit,gpus\r\n0,0.46\r\n\r\n0,-0.46", "f:4: column gpus: \"-0.46\" is negative"),
            ("submit,gpus\n0,1.5", "f:2: column gpus: \"1.5\" is not a whole number"),
            ("submit,memory\n0,4GB", "f:2: column memory: \"4GB\" is not a quantity"),
            ("submit,cpu\n,1", "f:2: column submit: it is empty"),
            ("submit\nNaN", "f:2: column submit: \"NaN\" is not a number of seconds"),
            ("submit\n1900000000000", "f:2: column submit: \"1900000000000\" is not a number of seconds"),
            ("submit\n2030-01-01 09:00", "f:2: column submit: \"2030-01-01 09:00\" is not a time"),
            (
                "submit\n0\n2030-01-01T00:00:00Z",
                "f:3: column submit: \"2030-01-01T00:00:00Z\" is not written as",
            ),
            ("submit,duration\n0,-1h", "f:2: column duration: \"-1h\" is negative"),
            ("submit;cpu\n0;0.125\n1.087;1", "f:3: column submit: \"1.087\" is ambiguous"),
            ("submit,pods\n0,0", "f:2: column pods: \"0\" is not a whole number from 1 to 20000"),
            ("submit,namespace\n0,ML", "f:2: column namespace: \"ML\" is not a namespace"),
            ("submit,cpu\n0,1,5", "f:2: the header has 2 cells, and this row 3"),
            ("submit,\n0,1", "f:2: column 2: \"1\" is in a column that has no name"),
            ("submit,name\n0,\"a\n1,b", "f:2: column name: \"a\\n1,b\" runs over several lines"),
            (&format!("submit,pods{}", "\n0,20000".repeat(1001)), "f:1002: the jobs have over 20000000 pods"),
        ] {
            let error = jobs(&table(text)).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn nodes_are_numbered_in_order_and_other_columns_are_labels() {
        let nodes =
            nodes(&table("count,cpu,a.io/fpga,gpu,label:a.io/rack\n2,4,,,r1\n0,1,,,\n,8,2,h100,")).unwrap();
        assert_eq!(nodes.iter().map(|node| &node.name).collect::<Vec<_>>(), ["node-0", "node-1", "node-2"]);
        assert_eq!(
            nodes[1].labels,
            [("kubernetes.io/hostname", "node-1"), ("a.io/rack", "r1")].into_iter().collect()
        );
        assert_eq!(nodes[2].labels.get("gpu").unwrap(), "h100");
        assert_eq!(nodes[2].allocatable, amounts("cpu=8 a.io/fpga=2 pods=110"));
    }

    #[test]
    fn a_bad_node_is_refused_with_its_line_column_and_cause() {
        for (text, start) in [
            ("2,96\n2,96", "f:1: the header names no resource"),
            ("cpu,my rack\n1,a", "f:1: column \"my rack\" is not the name of"),
            ("cpu,rack\n1,a b", "f:2: column rack: \"a b\" is not a label's value"),
            ("count,cpu\n60000,1\n60000,1", "f:3: there are over 100000 nodes"),
        ] {
            let error = nodes(&table(text)).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
