from typing import Any

from django.db import migrations, models

from django_jobs.models.fields import (
    EpochField,
    IdField,
    NameField,
    SparseIndex,
    TextField,
    index_name,
    table_name,
)


def tune_autovacuum(apps: Any, schema_editor: Any) -> None:
    # Every job leaves two dead rows in the claims' way, and the default waits for a fifth of the table.
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            f"ALTER TABLE {schema_editor.quote_name(table_name('job'))}"
            " SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,"
            " autovacuum_vacuum_cost_limit = 1000, vacuum_index_cleanup = on)"
        )


def index_ended_jobs(apps: Any, schema_editor: Any) -> None:
    """Lists are in order of id, and ended jobs can lie behind a backlog of any size.

    A later migration that makes SQLite rebuild the table must run this again.
    """
    indexes = {
        "postgresql": {
            "failed": "(id, name, exception, finished_at) WHERE state = 'failed'",
            "succeeded": "(id) WHERE state = 'succeeded'",
        },
        # SQLite prefers whichever index begins with the column that is compared.
        "sqlite": {"failed": "(state, id, name, exception, finished_at) WHERE state = 'failed'"},
    }
    table = schema_editor.quote_name(table_name("job"))
    for name, definition in indexes.get(schema_editor.connection.vendor, {}).items():
        schema_editor.execute(f"CREATE INDEX {index_name(name)} ON {table} {definition}")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("queue", NameField(max_length=100, primary_key=True, serialize=False)),
            ],
            options={
                "db_table": table_name("pause"),
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[],
            options={
                "verbose_name": "queue",
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": ("view", "change"),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_jobs.pause",),
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "minute_at", "queue", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("minute_at", models.BigIntegerField()),
                ("queue", NameField(max_length=100)),
                ("succeeded", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("retried", models.BigIntegerField()),
                ("waited", models.BigIntegerField()),
            ],
            options={
                "db_table": table_name("sample"),
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Setting",
            fields=[
                ("name", NameField(max_length=100, primary_key=True, serialize=False)),
                ("content", TextField()),
            ],
            options={
                "db_table": table_name("setting"),
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", NameField(max_length=64, primary_key=True, serialize=False)),
                ("details", TextField()),
                ("seen_at", models.BigIntegerField()),
                ("expires_at", models.BigIntegerField()),
                ("stop_requested", models.SmallIntegerField(db_default=0)),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "db_table": table_name("worker"),
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("digest", NameField(max_length=32, primary_key=True, serialize=False)),
                ("total", models.BigIntegerField()),
                ("expires_at", models.BigIntegerField(null=True)),
            ],
            options={
                "db_table": table_name("counter"),
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["expires_at"], name=index_name("counter_expiry"))],
            },
        ),
        migrations.CreateModel(
            name="Edge",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "child", "ordinal", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("child", IdField()),
                ("ordinal", models.IntegerField()),
                ("parent", IdField()),
            ],
            options={
                "db_table": table_name("edge"),
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["parent"], name=index_name("edge_parent"))],
            },
        ),
        migrations.CreateModel(
            name="Gate",
            fields=[
                ("digest", NameField(max_length=32, primary_key=True, serialize=False)),
                ("capacity", models.IntegerField()),
                ("review_at", models.BigIntegerField()),
            ],
            options={
                "db_table": table_name("gate"),
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["review_at"], name=index_name("gate_review"))],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", IdField(primary_key=True, serialize=False, verbose_name="id")),
                ("name", NameField(max_length=255, verbose_name="name")),
                ("queue", NameField(max_length=100, verbose_name="queue")),
                ("state", NameField(max_length=16, verbose_name="state")),
                ("priority", models.SmallIntegerField(db_default=0, verbose_name="priority")),
                ("lane", models.BigIntegerField(db_default=0)),
                ("attempts", models.IntegerField(db_default=0, verbose_name="attempts")),
                ("crashes", models.IntegerField(db_default=0, verbose_name="crashes")),
                ("max_attempts", models.IntegerField(null=True, verbose_name="max attempts")),
                ("created_at", EpochField(verbose_name="created at")),
                ("run_at", EpochField(verbose_name="run at")),
                ("started_at", EpochField(null=True, verbose_name="started at")),
                ("finished_at", EpochField(null=True, verbose_name="finished at")),
                ("worker", NameField(max_length=64, null=True)),
                ("token", NameField(max_length=64, null=True)),
                ("lease_until", EpochField(null=True)),
                ("cancel_requested", models.SmallIntegerField(db_default=0)),
                ("has_slots", models.SmallIntegerField(db_default=0)),
                ("tenant", TextField(null=True, verbose_name="tenant")),
                ("key", TextField(db_column="unique_key", null=True, verbose_name="key")),
                ("key_digest", NameField(max_length=32, null=True)),
                ("key_until", NameField(max_length=16, null=True)),
                ("gate", TextField(null=True)),
                ("gate_digest", NameField(max_length=32, null=True)),
                ("group_id", IdField(null=True)),
                ("trigger", NameField(db_column="callback", max_length=16, null=True)),
                ("parent_count", models.IntegerField(db_default=0)),
                ("parents_pending", models.IntegerField(db_default=0)),
                ("parents_spoiled", models.IntegerField(db_default=0)),
                ("delay", models.BigIntegerField(null=True)),
                ("exception", NameField(max_length=255, null=True, verbose_name="exception")),
                ("progress", TextField(null=True)),
                ("payload", TextField()),
                ("result", TextField(null=True)),
                ("errors", TextField(null=True)),
                ("checkpoint", TextField(null=True)),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "db_table": table_name("job"),
                "indexes": [
                    SparseIndex(
                        fields=["state", "queue", "priority", "lane", "run_at", "id"],
                        name=index_name("ready"),
                        where=models.Q(("state", "ready"), _connector="OR"),
                    ),
                    SparseIndex(
                        fields=["state", "queue", "run_at"],
                        name=index_name("pending"),
                        where=models.Q(
                            ("state", "waiting"),
                            ("state", "scheduled"),
                            ("state", "blocked"),
                            ("state", "running"),
                            _connector="OR",
                        ),
                    ),
                    SparseIndex(
                        fields=["state", "queue", "finished_at"],
                        name=index_name("finished"),
                        carries=["name", "exception"],
                        where=models.Q(
                            ("state", "succeeded"),
                            ("state", "failed"),
                            ("state", "cancelled"),
                            _connector="OR",
                        ),
                    ),
                    SparseIndex(
                        fields=["gate_digest", "state", "-priority", "run_at", "id"],
                        name=index_name("parked"),
                        where=models.Q(("gate_digest__isnull", False)),
                    ),
                    SparseIndex(
                        fields=["group_id", "state"],
                        name=index_name("group"),
                        where=models.Q(("group_id__isnull", False)),
                    ),
                    SparseIndex(
                        fields=["key_digest"],
                        name=index_name("key"),
                        where=models.Q(("key_digest__isnull", False)),
                    ),
                    SparseIndex(
                        fields=["lane"], name=index_name("tenant"), where=models.Q(("tenant__isnull", False))
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="FailedJob",
            fields=[],
            options={
                "verbose_name": "failed job",
                "verbose_name_plural": "failed jobs",
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("django_jobs.job",),
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                ("digest", NameField(max_length=32, primary_key=True, serialize=False)),
                ("job_id", IdField()),
                ("expires_at", models.BigIntegerField(null=True)),
            ],
            options={
                "db_table": table_name("key"),
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["expires_at"], name=index_name("key_expiry"))],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("digest", NameField(max_length=32, primary_key=True, serialize=False)),
                ("key", TextField(db_column="schedule_key")),
                ("revision", NameField(max_length=64)),
                ("cursor", models.BigIntegerField(db_column="cursor_at")),
                ("definition", TextField(null=True)),
                ("next_at", models.BigIntegerField(null=True)),
                ("paused", models.SmallIntegerField()),
                ("last_at", models.BigIntegerField(null=True)),
                ("last_job_id", IdField(null=True)),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "db_table": table_name("schedule"),
                "default_permissions": ("view", "change", "delete"),
                "indexes": [models.Index(fields=["next_at"], name=index_name("schedule_next"))],
            },
        ),
        migrations.CreateModel(
            name="Slot",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "gate",
                        "job_id",
                        "token",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("gate", NameField(max_length=32)),
                ("job_id", IdField()),
                ("token", NameField(max_length=64)),
                ("bound", models.SmallIntegerField()),
                ("expires_at", models.BigIntegerField(null=True)),
            ],
            options={
                "db_table": table_name("slot"),
                "abstract": False,
                "default_permissions": (),
                "indexes": [models.Index(fields=["job_id"], name=index_name("slot_job"))],
            },
        ),
        migrations.RunPython(tune_autovacuum, migrations.RunPython.noop, hints={"model_name": "job"}),
        migrations.RunPython(index_ended_jobs, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
