name: Results from my Mac
description: Send what opmatrix measured, without a pull request.
title: Results from my Mac
body:
  - type: markdown
    attributes:
      value: |
        After `opmatrix run --quick`, write your results to one file:

        ```sh
        opmatrix export my-mac.jsonl.gz --evidence measured --db reports/matrix.sqlite
        ```

        It names your chip, GPU, macOS and package versions, and holds the scripts of any probes of your own.
        User names, machine names and folder names are taken out.
  - type: textarea
    id: bundle
    attributes:
      label: Your bundle
      description: Drag my-mac.jsonl.gz into this box.
    validations:
      required: true
