# Prometheus alerts on the output of `hugeslab metrics`. Add this file to rule_files.
# Children under children = "private" (role="child") start small and grow by design.
groups:
  - name: hugeslab
    rules:
      - alert: HugeslabArenaNearlyFull
        expr: >
          sum without (node) (hugeslab_live_bytes{role="holder"} + hugeslab_metadata_bytes)
          / sum without (node) (hugeslab_arena_bytes) > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Arena {{ $labels.arena }} of {{ $labels.command }} is
            {{ $value | humanizePercentage }} full.
          description: Raise its size before it grows or fails. `hugeslab size` measures the need.

      - alert: HugeslabArenaHasGrown
        expr: sum without (node) (hugeslab_grown_bytes{role="holder"}) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.command }} has outgrown arena {{ $labels.arena }} by
            {{ $value | humanize1024 }}B.
          description: Growing enters the kernel. Raise the arena's size, and restart the process.

      - alert: HugeslabFellBack
        expr: hugeslab_fell_back == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.command }} did not get arena {{ $labels.arena }} as configured."
          description: "`hugeslab status {{ $labels.pid }}` has the reason and the fix."

      - alert: HugeslabAllocationsFail
        expr: increase(hugeslab_failed_allocations_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.command }} is out of memory in arena {{ $labels.arena }}."
          description: Raise the arena's size, or set when_full = "grow".

      - alert: HugeslabDaemonDown
        expr: hugeslab_daemon_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: hugeslabd does not answer, so no process can start on a reserved arena.
          description: Run `hugeslab doctor`.
