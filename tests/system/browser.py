"""The Dagster UI, as a user works it in a browser."""

import re

from processes import wait_for


class Ui:
    def __init__(self, page, url, instance):
        self.page, self.url, self.instance = page, url, instance

    def sees(self, path, *texts):
        self.page.goto(self.url + path)
        for text in texts:
            self.page.get_by_text(text).first.wait_for()

    def row(self, key):
        """The row of a table of metadata."""
        return self.page.get_by_role("row").filter(has=self.page.get_by_text(key, exact=True))

    def click(self, button):
        self.page.get_by_role("button", name=re.compile(button)).first.click()

    def launch(self, button, partition=None):
        """Press a button that launches runs, choose a partition or "All" if it asks, and wait for their end."""
        n_runs, dialog = self.instance.get_runs_count(), self.page.get_by_role("dialog")
        self.click(button)
        if partition == "All":
            dialog.get_by_text("All", exact=True).click()
        elif partition:
            dialog.get_by_text("Select a partition or create one").click()
            self.page.get_by_text(partition, exact=True).locator("visible=true").last.click()
        if partition:
            # The list of partitions may stay open over the dialog, where it would take a click of the mouse.
            dialog.get_by_role("button", name=re.compile("Launch"), disabled=False).dispatch_event("click")
        wait_for(lambda: self.instance.get_runs_count() > n_runs, "a run", pause=0.2)
        self.page.goto("about:blank")  # A page that follows the run would take a core from it.

        def has_ended():
            runs, backfills = self.instance.get_runs(), self.instance.get_backfills()
            return all(run.is_finished for run in runs) and all(each.backfill_end_timestamp for each in backfills)

        wait_for(has_ended, "the runs", pause=0.3)
