CREATE TABLE larch_jobs (
    id text PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    submitter text NOT NULL,
    queue text,
    owner text,
    submitted_at timestamptz NOT NULL,
    started_at timestamptz,
    ended_at timestamptz NOT NULL,
    outcome text NOT NULL,
    priority integer NOT NULL,
    pods bigint NOT NULL,
    request jsonb NOT NULL,
    duration_seconds double precision,
    expected_seconds double precision,
    preemptible boolean NOT NULL,
    hours jsonb NOT NULL,
    pods_ended bigint NOT NULL,
    pod_names text[] NOT NULL,
    preemptions jsonb NOT NULL,
    incomplete boolean NOT NULL
);
CREATE INDEX larch_jobs_by_end ON larch_jobs (ended_at);
CREATE INDEX larch_jobs_by_namespace ON larch_jobs (namespace, ended_at);
