"""How an order's positions are divided into steps, in which every rank gets a batch of the same size."""

from dataclasses import dataclass

from tok_assets.training.order import Order


@dataclass(frozen=True)
class Pace:
    batch_size: int
    world_size: int
    drop_last: bool
    first_step: int = 0  # Since this step, neither the order nor the three values above have changed.
    first_position: int = 0

    @property
    def fewest_rows(self) -> int:
        """The rows that the smallest step takes, on all ranks together."""
        return (self.batch_size if self.drop_last else 1) * self.world_size

    def n_steps(self, n_rows: int) -> int:
        n_full, n_left = divmod(n_rows, self.batch_size * self.world_size)
        return n_full + (n_left >= self.fewest_rows)

    def next_batch_size(self, order: Order, position: int) -> int:
        return min(self.batch_size, (order.epoch_at(position).end - position) // self.world_size)

    def settled(self, position: int, epoch_end: int) -> int:
        """Rows too few for one more step on every rank are passed over, so that no rank waits for another."""
        return epoch_end if epoch_end - position < self.fewest_rows else position

    def step_at(self, order: Order, position: int) -> int:
        """How many steps the run has taken when it stands at `position`."""
        first, epoch = order.epoch_at(self.first_position), order.epoch_at(position)
        if epoch == first:
            return self.first_step + self.n_steps(position - self.first_position)
        n_between = (epoch.number - first.number - 1) * self.n_steps(order.epoch_size)
        n_at_ends = self.n_steps(first.end - self.first_position) + self.n_steps(position - epoch.begin)
        return self.first_step + n_between + n_at_ends

    def position_at(self, order: Order, step: int) -> int:
        stride, end = self.batch_size * self.world_size, order.epoch_at(self.first_position).end
        n_beyond = step - self.first_step - self.n_steps(end - self.first_position)
        if n_beyond < 0:
            return self.first_position + (step - self.first_step) * stride
        n_epochs, n_steps = divmod(n_beyond, self.n_steps(order.epoch_size))
        return end + n_epochs * order.epoch_size + n_steps * stride
