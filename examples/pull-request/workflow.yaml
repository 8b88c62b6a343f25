# Copy this to .github/workflows/drover.yaml. The runner must reach the hosts and the shared store.
name: Drover
on:
  pull_request:
    branches: [main]
    types: [opened, synchronize, reopened, closed]
permissions: { actions: read, contents: read, pull-requests: write }
env:
  GH_TOKEN: ${{ github.token }}
  NUMBER: ${{ github.event.pull_request.number }}
  HEAD: ${{ github.event.pull_request.head.sha }}
  # Add the secrets that drover.yaml names here.

jobs:
  plan:
    if: github.event.action != 'closed' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - run: npm ci
      - run: ./review.sh plan origin/main
      - if: ${{ !cancelled() }}
        run: if [ -s review/plan.md ]; then gh pr comment "$NUMBER" --body-file review/plan.md; fi
      - uses: actions/upload-artifact@v4
        with: { name: review, path: review }

  apply:
    if: github.event.pull_request.merged
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with: { ref: "${{ github.event.pull_request.merge_commit_sha }}" }
      - run: npm ci
      - name: Fetch the plan of the pull request's last commit
        run: |
          run=$(gh run list --workflow Drover --commit "$HEAD" --status success --limit 1 --json databaseId --jq '.[0].databaseId')
          gh run download "${run:?This commit has no plan that passed.}" --name review --dir review
      - run: ./review.sh apply "pull request $NUMBER"
