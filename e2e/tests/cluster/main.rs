//! Tests against a real API server. They are one program, so that they link once, with a module per topic.

mod admission;
mod connecting;
mod control_plane;
mod demo;
mod event_stream;
mod fault_run;
mod faults;
mod gangs;
mod identity;
mod installation;
mod jobs;
mod large_trees;
mod leader_changes;
mod limits;
mod listeners;
mod manual;
mod neighbours;
mod nodes;
mod observing;
mod plan_and_apply;
mod queues;
mod scheduling;
mod usage_reports;
mod web;
mod webhook;
