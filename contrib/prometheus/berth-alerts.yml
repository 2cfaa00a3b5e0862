# Alert rules for Berth's metrics. Add this file to rule_files in prometheus.yml.
groups:
  - name: berth
    rules:
      - alert: BerthHfiDown
        expr: berth_device_active == 0 and berth_hfi_contexts > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} has no active port."
          action: Run berth doctor there.

      - alert: BerthFault
        expr: sum by (instance) (increase(berth_decisions_total{outcome=~"unmanaged|fault"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Berth failed to manage a step or a launch on {{ $labels.instance }}."
          action: Run berth doctor and berth report --since 1h there.

      - alert: BerthBadKey
        expr: sum by (instance) (increase(berth_decisions_total{outcome="bad_policy"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "plugstack.conf on {{ $labels.instance }} has a key that Berth cannot use."
          action: Run berth doctor there.

      - alert: BerthManyRefusals
        expr: sum by (instance, mode) (increase(berth_decisions_total{outcome=~"busy|never"}[1h])) > 5
        labels:
          severity: info
        annotations:
          summary: "More than 5 steps or launches in an hour did not fit on {{ $labels.instance }}, under mode={{ $labels.mode }}."
          action: Run berth report --since 1h there.

      # The second half is for nodes whose Berth has no berth_launches yet.
      - alert: BerthStepsWaiting
        expr: berth_steps{state="waiting"} + berth_launches{state="waiting"} > 0 or berth_steps{state="waiting"} > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Steps or launches have been waiting for capacity on {{ $labels.instance }} for 30 minutes."
          action: Run berth status there. With gres= set, Slurm would queue the jobs.

      - alert: BerthPromisesUnused
        expr: >-
          berth_hfi_contexts_promised > 0 and berth_hfi_contexts_open == 0
          and on (instance) increase(berth_decisions_total{mode!="observe",outcome="busy"}[1h]) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} refuses work as busy, while {{ $labels.device }} has contexts promised and none open."
          action: Run berth status there. It lists the jobs and steps that have a promise.

      # Under mode=observe nothing is held, so a node that has observed any step is left out.
      - alert: BerthContextsBeyondQuotas
        expr: >-
          berth_hfi_contexts_open > berth_hfi_contexts_quota + (berth_hfi_contexts - berth_hfi_contexts_usable)
          unless on (instance) increase(berth_decisions_total{mode="observe"}[7d]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "More contexts are open on {{ $labels.device }} of {{ $labels.instance }} than promises, grants, claims and keep_free account for."
          action: Run berth status there as root. It lists the processes.

      # This needs berth doctor in the node's health check, which rewrites the file.
      - alert: BerthMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?berth[.]prom"} > 3600
        labels:
          severity: warning
        annotations:
          summary: "Berth's metrics on {{ $labels.instance }} are more than an hour old."
          action: Run berth doctor there as root.
