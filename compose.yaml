# Servers for the tests, where their programs are not installed:
#
#   docker compose up --wait
#   export TEST_POSTGRES_URL=postgresql://postgres:jobs@127.0.0.1:55432/postgres
#   export TEST_MARIADB_URL=mysql://root:jobs@127.0.0.1:53306/mysql
#   export TEST_REDIS_URL=redis://127.0.0.1:56379/0
#   make test
#
# Tests that restart a server still need its program, and are skipped without it.
services:
  postgres:
    image: postgres:15
    command: ["-c", "fsync=off", "-c", "max_connections=300"]
    environment:
      POSTGRES_PASSWORD: jobs
    ports: ["127.0.0.1:55432:5432"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1"]
      interval: 1s
      retries: 60

  mariadb:
    image: mariadb:10.11
    command: ["--innodb-flush-log-at-trx-commit=2", "--max-connections=300"]
    environment:
      MARIADB_ROOT_PASSWORD: jobs
    ports: ["127.0.0.1:53306:3306"]
    healthcheck:
      test: ["CMD", "healthcheck.sh", "--connect", "--innodb_initialized"]
      interval: 1s
      retries: 60

  redis:
    image: redis:7
    ports: ["127.0.0.1:56379:6379"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 60
