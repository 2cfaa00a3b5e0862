# For `promtool test rules`. Node "bad" should fire each alert, and node "good" none.
# Node "old" has no metrics of promises or launches.
rule_files:
  - ../../../contrib/prometheus/berth-alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'berth_device_active{instance="bad",device="hfi1_0"}', values: 0x90}
      - {series: 'berth_hfi_contexts{instance="bad",device="hfi1_0"}', values: 6x90}
      - {series: 'berth_hfi_contexts_usable{instance="bad",device="hfi1_0"}', values: 6x90}
      - {series: 'berth_hfi_contexts_quota{instance="bad",device="hfi1_0"}', values: 3x90}
      - {series: 'berth_hfi_contexts_open{instance="bad",device="hfi1_0"}', values: 4x90}
      - {series: 'berth_hfi_contexts_promised{instance="bad",device="hfi1_1"}', values: 3x90}
      - {series: 'berth_hfi_contexts_open{instance="bad",device="hfi1_1"}', values: 0x90}
      - {series: 'berth_steps{instance="bad",state="waiting"}', values: 0x90}
      - {series: 'berth_launches{instance="bad",state="waiting"}', values: 1x90}
      - {series: 'berth_decisions_total{instance="bad",mode="manage",outcome="busy"}', values: 0x40 1x49}
      - {series: 'berth_decisions_total{instance="bad",mode="manage",outcome="unmanaged"}', values: 0x80 1x9}
      - {series: 'berth_decisions_total{instance="bad",mode="manage",outcome="bad_policy"}', values: 0x80 1x9}
      - {series: 'berth_decisions_total{instance="bad",mode="manage",outcome="never"}', values: 0+1x90}
      - {series: 'node_textfile_mtime_seconds{instance="bad",file="/a/berth.prom"}', values: 0x90}

      - {series: 'berth_device_active{instance="good",device="mlx5_1"}', values: 0x90}
      - {series: 'berth_hfi_contexts{instance="good",device="hfi1_0"}', values: 6x90}
      - {series: 'berth_hfi_contexts_usable{instance="good",device="hfi1_0"}', values: 6x90}
      - {series: 'berth_hfi_contexts_quota{instance="good",device="hfi1_0"}', values: 0x90}
      - {series: 'berth_hfi_contexts_open{instance="good",device="hfi1_0"}', values: 4x90}
      - {series: 'berth_hfi_contexts_promised{instance="good",device="hfi1_1"}', values: 3x90}
      - {series: 'berth_hfi_contexts_open{instance="good",device="hfi1_1"}', values: 0x90}
      - {series: 'berth_steps{instance="good",state="waiting"}', values: 0x80 1x9}
      - {series: 'berth_launches{instance="good",state="waiting"}', values: 0x90}
      - {series: 'berth_decisions_total{instance="good",mode="observe",outcome="granted"}', values: 0+1x90}
      - {series: 'berth_decisions_total{instance="good",mode="observe",outcome="never"}', values: 0x80 1x9}
      - {series: 'node_textfile_mtime_seconds{instance="good",file="/a/berth.prom"}', values: 0+60x90}

      - {series: 'berth_steps{instance="old",state="waiting"}', values: 1x90}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="BerthHfiDown",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthFault",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthBadKey",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthManyRefusals",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthStepsWaiting",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthStepsWaiting",instance="old"}', value: 1}
          - {labels: '{alertname="BerthPromisesUnused",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthContextsBeyondQuotas",instance="bad"}', value: 1}
          - {labels: '{alertname="BerthMetricsStale",instance="bad"}', value: 1}
