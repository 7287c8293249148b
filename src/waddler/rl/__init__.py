"""The learning algorithms: PPO, its optimizer, distillation and distributed training."""
