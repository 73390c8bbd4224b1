# Prometheus alerts on the output of `hugeslab metrics`. Add this file to rule_files.
# docs/alerts.md takes each to its cause and its fix.
# Children under children = "private" (role="child") start small and grow by design.
# Where the scrape adds a `node` label of its own, as in Kubernetes, ours becomes `exported_node`.
groups:
  - name: hugeslab
    rules:
      - alert: HugeslabArenaNearlyFull
        expr: >
          1 - sum without (node, exported_node) (hugeslab_room_bytes{role="holder"})
          / sum without (node, exported_node) (hugeslab_arena_bytes) > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Arena {{ $labels.arena }} of {{ $labels.command }} is
            {{ $value | humanizePercentage }} full.
          description: >-
            Raise its size before it grows or fails, or find what holds it with
            `hugeslab profile {{ $labels.pid }}`.

      - alert: HugeslabArenaHasGrown
        expr: hugeslab_growths_total{role="holder"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.command }} has outgrown arena {{ $labels.arena }}."
          description: Growing enters the kernel. Raise the arena's size, and restart the process.

      # The second half is for a process that had failed before its first sample.
      - alert: HugeslabAllocationsFail
        expr: >
          increase(hugeslab_failed_allocations_total[15m]) > 0
          or (hugeslab_failed_allocations_total > 0
              unless hugeslab_failed_allocations_total offset 15m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.command }} is out of memory in arena {{ $labels.arena }}."
          description: Raise the arena's size or, unless it is shared, set when_full = "grow".

      # A drain comes before each growth and each failure, so it is news only without those.
      - alert: HugeslabArenaDrains
        expr: >
          (increase(hugeslab_drains_total{role="holder"}[15m]) > 0
           or (hugeslab_drains_total{role="holder"} > 0 unless hugeslab_drains_total offset 15m))
          unless ignoring (alertname, alertstate, severity)
          ALERTS{alertname=~"HugeslabArenaHasGrown|HugeslabAllocationsFail"}
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.command }} interrupts its cores to find room in arena {{ $labels.arena }}."
          description: Each drain is a system call, and a spike in latency. Raise the arena's size.

      - alert: HugeslabFellBack
        expr: hugeslab_fell_back == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.command }} did not get arena {{ $labels.arena }} as configured."
          description: "`hugeslab status {{ $labels.pid }}` has the reason and the fix."

      # Workers come and go, so the alert does not depend on their ids.
      - alert: HugeslabWorkersMissArena
        expr: max without (pid, command, role) (hugeslab_workers_off_arena) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The processes that do the work are not on arena {{ $labels.arena }}.
          description: >-
            Set children = "lease", or keep the server in the foreground. `hugeslab doctor` names
            them.

      - alert: HugeslabForksRefused
        expr: >
          increase(hugeslab_refused_forks_total[15m]) > 0
          or (hugeslab_refused_forks_total > 0 unless hugeslab_refused_forks_total offset 15m)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.command }} can't fork on arena {{ $labels.arena }}."
          description: Its log has the cause and the fix, in a line with "fork refused".

      - alert: HugeslabLeaseTooSmall
        expr: >
          hugeslab_configured_bytes > ignoring (node, exported_node) group_left
          sum without (node, exported_node) (hugeslab_arena_bytes)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.command }} holds less of arena {{ $labels.arena }} than the file now asks
            for.
          description: >-
            Restart the process. `hugeslab status {{ $labels.pid }}` says whether hugeslabd must read
            the file first.

      # Longer than the range, so that one burst at start-up is not enough.
      - alert: HugeslabPageFaults
        expr: rate(hugeslab_page_faults_total{role="holder", arena!="default"}[5m]) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.command }} takes {{ $value | humanize }} page faults a second."
          description: >-
            It uses memory outside malloc. Turn on its own switch for large pages, or set
            lock_process = true.

      - alert: HugeslabDaemonDown
        expr: hugeslab_daemon_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: hugeslabd does not answer, so no process can start on a reserved arena.
          description: Run `hugeslab doctor`.

      - alert: HugeslabInstanceFailed
        expr: hugeslab_daemon_instances{state="failed"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: hugeslabd can't fill an instance of arena {{ $labels.arena }}.
          description: "`hugeslab status` has the reason and the fix."

      - alert: HugeslabProcessUnreadable
        expr: hugeslab_unreadable_processes > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The figures of a process on hugeslab are missing, so no other alert covers it.
          description: Run `hugeslab metrics` by hand, and read its standard error.

      # A collector serves an old file for ever. The range also finds one that has gone.
      - alert: HugeslabMetricsStale
        expr: time() - max_over_time(hugeslab_metrics_timestamp_seconds[1h]) > 600
        labels:
          severity: critical
        annotations:
          summary: >-
            `hugeslab metrics` last ran {{ $value | humanizeDuration }} ago, so no other alert can be
            trusted.
          description: Run it by hand as its timer does, and read its standard error.
